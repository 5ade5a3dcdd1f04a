"use strict";
const [WIDTH, ROW, MARGIN, CHARACTER, TOP, FOOT] = data.geometry;
const byId = (id) => document.getElementById(id);
const boxes = data.boxes.map(([frame, depth, start, width, before, after, colour]) => {
  const [name, module, ownerColour] = data.frames[frame];
  return { name, module, depth, start, width, before, after, colour: colour ?? ownerColour };
});
const whole = boxes[0].width || 1;
let focus = boxes[0];
let matches = () => false;

function element(name, attributes, text) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const key in attributes) made.setAttribute(key, attributes[key]);
  if (text) made.textContent = text;
  return made;
}

function describe(box) {
  const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 0 });
  const amount = box.after === undefined
    ? `${number(box.width)} ${data.unit}, ${(100 * box.width / whole).toFixed(2)}%`
    : `${number(box.before)} → ${number(box.after)} ${data.unit}`;
  return `${box.name}${box.module ? ` in ${box.module}` : ""}: ${amount}`;
}

function draw() {
  const scale = (WIDTH - 2 * MARGIN) / (focus.width || 1);
  const drawn = document.createDocumentFragment();
  const left = (box) => Math.max(box.start, focus.start);
  const pixels = (box) => (Math.min(box.start + box.width, focus.start + focus.width) - left(box)) * scale;
  const visible = boxes.filter((box) => pixels(box) >= 1);
  const depth = visible.reduce((deepest, box) => Math.max(deepest, box.depth), 0);
  const height = TOP + ROW * (depth + 1) + FOOT;
  document.documentElement.setAttribute("viewBox", `0 0 ${WIDTH} ${height}`);
  byId("details").setAttribute("y", height - 9);
  for (const box of visible) {
    const from = left(box), width = pixels(box);
    const x = MARGIN + (from - focus.start) * scale;
    const y = TOP + ROW * (data.inverted ? box.depth : depth - box.depth);
    const rect = element("rect", { x, y, width, height: ROW - 1, fill: box.colour });
    if (box.depth && matches(box.name)) rect.classList.add("match");
    if (box.depth < focus.depth) rect.setAttribute("opacity", 0.5);
    rect.append(element("title", {}, describe(box)));
    rect.onclick = () => zoom(box);
    rect.onmouseover = () => { byId("details").textContent = describe(box); };
    drawn.append(rect);
    const room = Math.floor((width - 6) / CHARACTER);
    const text = box.name.length <= room ? box.name : box.name.slice(0, room - 1) + "…";
    if (room >= 3) drawn.append(element("text", { x: x + 3, y: y + 12 }, text));
  }
  byId("boxes").replaceChildren(drawn);
}

function zoom(box) {
  focus = box;
  draw();
}

function search(text) {
  const wanted = text.toLowerCase();
  matches = (name) => wanted !== "" && name.toLowerCase().includes(wanted);
  // A match inside another match is counted once.
  let covered = 0, end = 0;
  const found = boxes.filter((box) => box.depth && matches(box.name));
  for (const box of found.sort((a, b) => a.start - b.start)) {
    covered += Math.max(box.start + box.width - Math.max(box.start, end), 0);
    end = Math.max(end, box.start + box.width);
  }
  const share = `${data.pruned ? "at least " : ""}${(100 * covered / whole).toFixed(1)}%`;
  byId("matched").textContent = wanted ? `Matched: ${share}` : "";
  draw();
}

byId("controls").removeAttribute("display");
byId("search").oninput = (event) => search(event.target.value);
byId("reset").onclick = () => zoom(boxes[0]);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") zoom(boxes[0]);
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
draw();
