// Lets the reader choose a phase or drag over the timeline, and shows that part of the run below it.
//
// The run is cut into slices of time. A range is `{ first, end }`, the slices from `first` up to but
// without `end`, and null stands for the whole run. An element with `data-shows` is visible only for the
// choices that it lists: "whole", "range" or the number of a phase. This file comes after report.js.

const run = JSON.parse(document.getElementById("selection-data").textContent);
const lanes = document.querySelector(".lanes");
const axisSeconds = Number(lanes.dataset.seconds);
const MIN_DRAG_PIXELS = 5;  // A shorter movement is a click.

// This writes times as format_time does in core/units.py.
function formatTime(seconds) {
  if (seconds >= 100) return `${Math.round(seconds).toLocaleString("en")} s`;
  if (seconds >= 0.01 || seconds === 0) return `${seconds.toFixed(2)} s`;
  if (seconds >= 0.001) return `${(seconds * 1e3).toFixed(1)} ms`;
  return `${(seconds * 1e6).toFixed(1)} µs`;
}

function formatEdge(index) {
  return run.edges[index].toFixed(axisSeconds < 1 ? 3 : 2);
}

function place(element, { start, length, whole }) {
  element.style.left = `${100 * start / whole}%`;
  element.style.width = `${100 * length / whole}%`;
}

function highlight(range) {
  const marker = document.getElementById("selected");
  marker.hidden = !range;
  if (!range) return;
  const start = run.edges[range.first];
  place(marker, { start, length: run.edges[range.end] - start, whole: axisSeconds });
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function fillBudget(slices) {
  const chart = document.querySelector('.waterfall[data-shows="range"]');
  if (!chart) return;
  const whole = sum(slices.map((slice) => slice.seconds));
  const fill = (row, start, length) => {
    row.querySelector(".figure").textContent = formatTime(length);
    place(row.querySelector(".track i"), { start, length, whole: whole || 1 });
  };
  const causes = [...chart.querySelectorAll(".cause")].map((row) => (
    { row, seconds: sum(slices.map((slice) => slice.causes[row.dataset.name] ?? 0)) }
  ));
  for (const { row, seconds } of causes) row.hidden = seconds <= run.minCauseShare * whole;
  const shown = causes.filter(({ row }) => !row.hidden).sort((a, b) => b.seconds - a.seconds);
  const totalRow = chart.querySelector(".total");
  let start = Math.max(whole - sum(shown.map(({ seconds }) => seconds)), 0);
  fill(chart.querySelector(".native"), 0, start);
  for (const { row, seconds } of shown) {
    totalRow.before(row);
    fill(row, start, seconds);
    start += seconds;
  }
  fill(totalRow, 0, whole);
}

// Adds up pairs of a key and a count, and returns the largest totals first.
function largestTotals(pairs, limit) {
  const totals = new Map();
  for (const [key, count] of pairs) totals.set(key, (totals.get(key) ?? 0) + count);
  return [...totals].filter(([, count]) => count > 0).sort((a, b) => b[1] - a[1]).slice(0, limit);
}

function fillRanking(sectionId, entries) {
  const rows = entries.map(({ name, figure, share }) => {
    const row = document.getElementById("ranked-row").content.cloneNode(true);
    row.querySelector("code").textContent = name;
    row.querySelector("span").textContent = figure;
    row.querySelector("i").style.width = `${100 * share}%`;
    return row;
  });
  document.querySelector(`#${sectionId} [data-shows="range"]`)?.replaceChildren(...rows);
}

function fillOcalls(slices) {
  const totals = largestTotals(slices.flatMap((slice) => slice.ocalls), run.maxRows);
  fillRanking("ocalls", totals.map(([name, count]) => (
    { name, figure: count.toLocaleString("en"), share: count / totals[0][1] }
  )));
}

function fillHotspots(slices) {
  const samples = sum(slices.map((slice) => slice.samples));
  const stacks = sum(slices.map((slice) => slice.stacks));
  const limit = stacks < run.minHotspotStacks ? 0 : run.maxHotspots;
  const totals = largestTotals(slices.flatMap((slice) => slice.hotspots), limit);
  fillRanking("hotspots", totals.map(([position, count]) => {
    const [name, module] = run.hotspots[position];
    const isAmbiguous = totals.some(([other]) => other !== position && run.hotspots[other][0] === name);
    const share = count / samples;
    return { name: isAmbiguous ? `${name} (${module})` : name, figure: `${Math.round(100 * share)}%`, share };
  }));
}

// Returns the value of `data-shows` for a range, and the words that headings use for it.
function describeRange(range) {
  if (!range) return { key: "whole", words: "the whole run" };
  const times = `${formatEdge(range.first)} to ${formatEdge(range.end)} s`;
  const index = run.phases.findIndex(({ first, end }) => first === range.first && end === range.end);
  if (index < 0) return { key: "range", words: times };
  return { key: String(index + 1), words: `phase ${index + 1}, ${run.phases[index].title} (${times})` };
}

function choose(range) {
  const { key, words } = describeRange(range);
  remember({ range });
  highlight(range);
  for (const element of document.querySelectorAll("[data-shows]")) {
    element.hidden = !element.dataset.shows.split(" ").includes(key);
  }
  for (const button of document.querySelectorAll("[data-choose]")) {
    button.setAttribute("aria-pressed", button.dataset.choose === key);
  }
  for (const scope of document.querySelectorAll(".scope")) {
    const staysWhole = scope.classList.contains("whole-only") || (key === "range" && scope.classList.contains("phases-only"));
    scope.textContent = `: ${staysWhole ? "the whole run" : words}`;
  }
  for (const { element, graph } of flameGraphs.filter(({ hasSlices }) => hasSlices)) {
    const stage = element.querySelector(".stage");
    stage.hidden = false;  // A hidden graph has no width to be drawn in.
    const hasSamples = graph.showRange(range);
    stage.hidden = !hasSamples;
    element.querySelector(".key").hidden = !hasSamples;
    element.querySelector(".empty").hidden = hasSamples;
  }
  if (key === "range") {
    const slices = run.slices.slice(range.first, range.end);
    fillBudget(slices);
    fillOcalls(slices);
    fillHotspots(slices);
    document.querySelector("#range-command pre").textContent =
      `sgxprof explain DIR --from ${formatEdge(range.first)} --to ${formatEdge(range.end)}`;
  }
}

function phaseRange(phase) {
  return phase ? { first: phase.first, end: phase.end } : null;
}

function secondsAt(clientX) {
  const plot = document.getElementById("plot").getBoundingClientRect();
  return axisSeconds * (clientX - plot.left) / plot.width;
}

function nearestEdge(seconds) {
  const distances = run.edges.map((edge) => Math.abs(edge - seconds));
  return distances.indexOf(Math.min(...distances));
}

// Returns the range between two positions of the pointer, which has at least one slice.
function draggedRange(fromX, toX) {
  const first = Math.min(nearestEdge(secondsAt(Math.min(fromX, toX))), run.slices.length - 1);
  const end = Math.max(nearestEdge(secondsAt(Math.max(fromX, toX))), first + 1);
  return { first, end };
}

let dragStartX = null;

lanes.onpointerdown = (event) => {
  if (event.button !== 0 || !event.isPrimary) return;
  dragStartX = event.clientX;
  lanes.setPointerCapture(event.pointerId);
};

lanes.onpointermove = (event) => {
  if (dragStartX === null || Math.abs(event.clientX - dragStartX) < MIN_DRAG_PIXELS) return;
  highlight(draggedRange(dragStartX, event.clientX));
};

lanes.onpointerup = (event) => {
  if (dragStartX === null) return;
  if (Math.abs(event.clientX - dragStartX) >= MIN_DRAG_PIXELS) {
    choose(draggedRange(dragStartX, event.clientX));
  } else {
    const seconds = secondsAt(event.clientX);
    choose(phaseRange(run.phases.find(({ first, end }) => run.edges[first] <= seconds && seconds <= run.edges[end])));
  }
  dragStartX = null;
};

// The browser cancels the pointer when it takes a finger's movement for scrolling.
lanes.onpointercancel = () => {
  dragStartX = null;
  highlight(choices.range);
};

for (const button of document.querySelectorAll("[data-choose]")) {
  button.onclick = () => choose(phaseRange(run.phases[Number(button.dataset.choose) - 1]));
}
// The summary is of the whole run, and so must be the advice that it links to.
document.querySelector('.summary a[href="#advice"]')?.addEventListener("click", () => choose(null));

// The file may have been written again, with fewer slices, since the range was chosen.
if (choices.range && choices.range.end <= run.slices.length) choose(choices.range);
else remember({ range: null });
