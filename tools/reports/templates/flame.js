"use strict";

// Draws a flame graph, and lets the reader zoom, search and walk through it.
//
// `data` is the JSON that svg.py writes. The boxes are drawn into `svg`, keys are read from the element
// `scope`, and `part(name)` finds a control. `page` has what differs between an SVG file and the report:
//   availableWidth()  returns the width for the graph, in pixels.
//   above(width)      lays out what stands above the boxes, and returns its height.
//   below(width, y)   does the same for what stands below them.
//   reveal(rect)      scrolls to a box.
function flameGraph({ data, svg, scope, part, page }) {
  const [USUAL_WIDTH, USUAL_ROW, MARGIN, CHARACTER] = data.geometry;
  const FINGER_ROW = 26;
  const PHONE_WIDTH = 720;
  const MAX_ENLARGEMENT = 1.3;
  const allBoxes = data.boxes.map(([frame, depth, start, width, before, after, colour]) => {
    const [name, module, ownerColour, file] = data.frames[frame];
    return { name, module, file, depth, start, width, before, after, colour: colour ?? ownerColour };
  });
  const root = allBoxes[0];
  const isComparison = root.after !== undefined;
  const zooms = [root];  // The last of these boxes fills the width, and Escape returns to the one before.
  let boxes = allBoxes;  // These are the boxes that have any weight in the range shown, widest first.
  let cursor = null;  // This is the box that the keyboard has selected.
  let hits = [];
  let rects = new Map();
  let drawnWidth = 0;
  let lastPointer = "";

  function element(name, attributes, text) {
    const made = document.createElementNS("http://www.w3.org/2000/svg", name);
    for (const key in attributes) made.setAttribute(key, attributes[key]);
    if (text) made.textContent = text;
    return made;
  }

  function percent(amount, whole) {
    const share = 100 * amount / (whole || 1);
    return `${share > 0 && share < 0.1 ? Number(share.toPrecision(1)) : share.toFixed(1)}%`;
  }

  function number(value) {
    // A range of time can hold a part of a sample, which must not be written as 0.
    if (value > 0 && value < 0.5) return "<1";
    return value.toLocaleString("en", { maximumFractionDigits: 0 });
  }

  // This writes sizes as format_size does in core/units.py.
  function size(bytes) {
    for (const [name, unit] of [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]]) {
      const amount = bytes / unit;
      if (amount >= 1) return `${amount >= 100 ? number(amount) : Number(amount.toPrecision(3))} ${name}`;
    }
    return bytes === 1 ? "1 byte" : `${number(bytes)} bytes`;
  }

  function withUnit(value) {
    if (data.unit === "bytes") return size(value);
    const isSingular = data.unit !== "µs" && value > 0 && value < 1.5;
    return `${number(value)} ${isSingular ? data.unit.slice(0, -1) : data.unit}`;
  }

  function figures({ before, after, width }) {
    if (isComparison && data.unit === "bytes") return `${size(before)} → ${size(after)}`;
    if (isComparison) return `${number(before)} → ${withUnit(after)}`;
    return `${withUnit(width)}, ${percent(width, root.width)}`;
  }

  function fullName(box) {
    return box.module ? `${box.name} in ${box.module}: ` : `${box.name}: `;
  }

  // The name and the figures are separate elements, so that a lack of room cuts off only the name.
  function showDetails(box = cursor ?? zooms.at(-1)) {
    const spans = Object.entries({ name: fullName(box), figures: figures(box) }).map(([className, text]) => {
      const span = document.createElementNS("http://www.w3.org/1999/xhtml", "span");
      return Object.assign(span, { className, textContent: text });
    });
    part("details").replaceChildren(...spans);
  }

  // Outlines the selected box in white and black, which stands out against any box and either theme.
  function outline() {
    for (const old of part("boxes").querySelectorAll(".ring")) old.remove();
    part("boxes").querySelector(".cursor")?.classList.remove("cursor");
    const rect = rects.get(cursor);
    if (!rect) return;
    rect.classList.add("cursor");
    const [x, y, width, height] = ["x", "y", "width", "height"].map((key) => rect.getAttribute(key));
    for (const [stroke, thickness] of [["#fff", 5], ["#000", 2.5]]) {
      part("boxes").append(element("path", {
        class: "ring", d: `M${x} ${y}h${width}v${height}h-${width}z`, fill: "none",
        stroke, "stroke-width": thickness, "pointer-events": "none",
      }));
    }
  }

  // Text is never smaller than it was written: a narrow window gets fewer characters instead.
  function draw() {
    const room = page.availableWidth();
    drawnWidth = room;
    if (!room) return;
    const width = room < USUAL_WIDTH ? room : Math.max(USUAL_WIDTH, room / MAX_ENLARGEMENT);
    const row = room < PHONE_WIDTH ? FINGER_ROW : USUAL_ROW;
    const focus = zooms.at(-1);
    const scale = (width - 2 * MARGIN) / (focus.width || 1);
    const left = (box) => Math.max(box.start, focus.start);
    const pixels = (box) => (Math.min(box.start + box.width, focus.start + focus.width) - left(box)) * scale;
    const visible = boxes.filter((box) => pixels(box) >= 1);
    const matches = new Set(hits);
    const depth = visible.reduce((deepest, box) => Math.max(deepest, box.depth), 0);
    const top = page.above(width);
    const bottom = top + row * (depth + 1);
    const height = bottom + page.below(width, bottom);
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    svg.setAttribute("width", "100%");
    svg.setAttribute("height", Math.ceil(height * room / width));
    const drawn = document.createDocumentFragment();
    rects = new Map();
    for (const box of visible) {
      const x = MARGIN + (left(box) - focus.start) * scale;
      const y = top + row * (data.inverted ? box.depth : depth - box.depth);
      const rect = element("rect", { x, y, width: pixels(box), height: row - 1, fill: box.colour });
      if (matches.has(box)) rect.classList.add("match");
      if (box.depth < focus.depth) rect.classList.add("outer");
      rect.append(element("title", {}, fullName(box) + figures(box)));
      rect.onclick = (event) => click(box, event);
      rect.onmousemove = (event) => hover(box, event);
      rects.set(box, rect);
      drawn.append(rect);
      const fits = Math.floor((pixels(box) - 6) / CHARACTER);
      const text = box.name.length <= fits ? box.name : box.name.slice(0, fits - 1) + "…";
      if (fits >= 3) drawn.append(element("text", { x: x + 3, y: y + row / 2 + 3.5 }, text));
    }
    part("boxes").replaceChildren(drawn);
    outline();
    showDetails();
    showMatches();
  }

  function click(box, event) {
    // The first click of a double click moves the boxes, so the second would land on another function.
    if (event.detail > 1) return;
    cursor = null;
    zoom(box);
  }

  function hover(box, event) {
    // A page that scrolls under a resting mouse sends this event too, which must not end a keyboard walk.
    const pointer = `${event.screenX} ${event.screenY}`;
    if (pointer === lastPointer) return;
    lastPointer = pointer;
    cursor = null;
    outline();
    showDetails(box);
  }

  function show(box) {
    if (rects.has(box)) page.reveal(rects.get(box));
  }

  function zoom(box) {
    while (zooms.length > 1 && zooms.at(-1).depth >= box.depth) zooms.pop();
    if (box !== root) zooms.push(box);
    if (cursor) cursor = box;
    draw();
    show(box);
  }

  function select(box) {
    cursor = box;
    outline();
    showDetails();
    show(box);
  }

  // Boxes are in order of width, so the first callee that is found is the widest.
  function neighbour(box, key) {
    const middle = (other) => other.start + other.width / 2;
    const holds = (outer, inner) => outer.start <= middle(inner) && middle(inner) <= outer.start + outer.width;
    const at = (depth) => [...rects.keys()].filter((other) => other.depth === depth);
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const row = at(box.depth).sort((a, b) => a.start - b.start);
      return row[row.indexOf(box) + (key === "ArrowLeft" ? -1 : 1)];
    }
    return (key === "ArrowDown") === data.inverted
      ? at(box.depth + 1).find((other) => holds(box, other))
      : at(box.depth - 1).find((other) => holds(other, box));
  }

  // Adds up the boxes that match the search. A match inside another match is counted once.
  function sizeOfHits() {
    const outermost = [];
    for (const box of [...hits].sort((a, b) => a.start - b.start || a.depth - b.depth)) {
      const last = outermost.at(-1);
      if (!last || box.start + box.width / 2 > last.start + last.width) outermost.push(box);
    }
    const total = (key) => outermost.reduce((sum, box) => sum + box[key], 0);
    // Shares would mislead in a comparison: a function that grew can have a smaller share of a longer run.
    if (isComparison) return figures({ before: total("before"), after: total("after") });
    return percent(total("width"), root.width);
  }

  function showMatches() {
    const unseen = hits.filter((box) => !rects.has(box)).length;
    let text = data.pruned ? "No match among the widest boxes" : "No match";
    if (hits.length) text = `Matched: ${data.pruned ? "at least " : ""}${sizeOfHits()}`;
    if (unseen) text += `; ${unseen} not drawn at this zoom. Enter goes to each`;
    part("matched").textContent = part("search").value.trim() ? text : "";
  }

  // Files and modules are searched only for text with a dot, or `read` would match all of libpthread.so.
  function findHits() {
    const wanted = part("search").value.trim().toLowerCase();
    const texts = (box) => wanted.includes(".") ? [box.name, box.file, box.module] : [box.name];
    const isMatch = (box) => box !== root && texts(box).some((text) => text.toLowerCase().includes(wanted));
    hits = wanted ? boxes.filter(isMatch) : [];
  }

  function search() {
    findHits();
    draw();
    show(hits.find((box) => rects.has(box)));
  }

  function nextHit() {
    const box = hits[(hits.indexOf(cursor) + 1) % hits.length];
    if (!box) return;
    if (!rects.has(box)) zoom(root);
    if (!rects.has(box)) zoom(box);
    select(box);
  }

  function back() {
    if (part("search").value) {
      part("search").value = "";
      search();
    } else if (zooms.length > 1) {
      const left = zooms.pop();
      draw();
      if (cursor) select(rects.has(left) ? left : zooms.at(-1));
      else show(zooms.at(-1));
    }
  }

  function press(event) {
    const { key, target } = event;
    const isTyping = target === part("search");
    const leaveSearch = () => { target.blur(); scope.querySelector(".picture")?.focus({ preventScroll: true }); };
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (key === "Escape") {
      if (!isTyping || target.value) back();
      if (isTyping) leaveSearch();
    } else if (isTyping && key === "Enter") nextHit();
    else if (key.startsWith("Arrow")) {
      if (isTyping && target.value && (key === "ArrowLeft" || key === "ArrowRight")) return;
      if (isTyping) leaveSearch();
      const from = cursor ?? zooms.at(-1);
      select(neighbour(from, key) ?? from);
    } else if (key === "/" && !isTyping) part("search").focus({ preventScroll: true });
    else if (key === "Enter" && cursor && !target.matches("button, a")) zoom(cursor);
    else return;
    event.preventDefault();
  }

  // Gives each box the weight that it has in these slices of time, and places it again.
  function layOutSlices(slices) {
    for (const box of allBoxes) box.width = 0;
    for (const slice of slices) {
      for (let index = 0; index < slice.length; index += 2) allBoxes[slice[index]].width += slice[index + 1];
    }
    // Each box comes after its caller, so going backwards adds a box to its caller once it is complete.
    for (let index = allBoxes.length - 1; index > 0; index--) {
      allBoxes[data.parents[index]].width += allBoxes[index].width;
    }
    const nextStart = allBoxes.map(() => 0);
    const leftToRight = (a, b) => allBoxes[a].depth - allBoxes[b].depth || data.boxes[a][2] - data.boxes[b][2];
    for (const index of [...allBoxes.keys()].slice(1).sort(leftToRight)) {
      const parent = data.parents[index];
      allBoxes[index].start = allBoxes[parent].start + nextStart[parent];
      nextStart[parent] += allBoxes[index].width;
    }
  }

  // Shows the slices from `first` up to `end`, or the whole run for null. Returns whether they have any weight.
  function showRange(range) {
    if (range) {
      layOutSlices(data.slices.slice(range.first, range.end));
    } else {
      data.boxes.forEach(([, , start, width], index) => Object.assign(allBoxes[index], { start, width }));
    }
    boxes = allBoxes.filter((box) => box.width > 0).sort((a, b) => b.width - a.width);
    zooms.length = 1;
    cursor = null;
    findHits();
    draw();
    return root.width > 0;
  }

  function resize() {
    if (page.availableWidth() !== drawnWidth) draw();
  }

  part("search").oninput = search;
  part("reset").onclick = () => zoom(root);
  part("boxes").onmouseleave = () => showDetails();
  scope.addEventListener("keydown", press);
  draw();
  return { resize, showRange };
}
