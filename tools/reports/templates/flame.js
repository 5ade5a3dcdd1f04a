"use strict";

// Draws into `svg`, takes the keys of `scope`, and finds its controls by name with `part`.
function flame(data, svg, scope, part) {
  const [WIDTH, ROW, MARGIN, CHARACTER, TOP, FOOT] = data.geometry;
  const boxes = data.boxes.map(([frame, depth, start, width, before, after, colour]) => {
    const [name, module, ownerColour] = data.frames[frame];
    return { name, module, depth, start, width, before, after, colour: colour ?? ownerColour };
  });
  const whole = boxes[0].width || 1;
  let focus = boxes[0];
  let cursor = null;
  let visible = [];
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
    visible = boxes.filter((box) => pixels(box) >= 1);
    const depth = visible.reduce((deepest, box) => Math.max(deepest, box.depth), 0);
    const height = TOP + ROW * (depth + 1) + FOOT;
    svg.setAttribute("viewBox", `0 0 ${WIDTH} ${height}`);
    part("details").setAttribute("y", height - 9);
    for (const box of visible) {
      const from = left(box), width = pixels(box);
      const x = MARGIN + (from - focus.start) * scale;
      const y = TOP + ROW * (data.inverted ? box.depth : depth - box.depth);
      const rect = element("rect", { x, y, width, height: ROW - 1, fill: box.colour });
      if (box.depth && matches(box.name)) rect.classList.add("match");
      if (box === cursor) rect.classList.add("cursor");
      if (box.depth < focus.depth) rect.setAttribute("opacity", 0.5);
      rect.append(element("title", {}, describe(box)));
      rect.onclick = () => zoom(box);
      rect.onmouseover = () => { part("details").textContent = describe(box); };
      drawn.append(rect);
      const room = Math.floor((width - 6) / CHARACTER);
      const text = box.name.length <= room ? box.name : box.name.slice(0, room - 1) + "…";
      if (room >= 3) drawn.append(element("text", { x: x + 3, y: y + 12 }, text));
    }
    part("boxes").replaceChildren(drawn);
  }

  function zoom(box) {
    focus = box;
    cursor &&= box;
    draw();
  }

  // Boxes are in order of width, so the first callee that is found is the widest.
  function neighbour(box, key) {
    const middle = (other) => other.start + other.width / 2;
    const holds = (outer, inner) => outer.start <= middle(inner) && middle(inner) <= outer.start + outer.width;
    const at = (depth) => visible.filter((other) => other.depth === depth);
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const row = at(box.depth).sort((a, b) => a.start - b.start);
      return row[row.indexOf(box) + (key === "ArrowLeft" ? -1 : 1)];
    }
    return (key === "ArrowDown") === data.inverted
      ? at(box.depth + 1).find((other) => holds(box, other))
      : at(box.depth - 1).find((other) => holds(other, box));
  }

  function move(key) {
    cursor = neighbour(cursor ?? focus, key) ?? cursor ?? focus;
    part("details").textContent = describe(cursor);
    draw();
    svg.querySelector(".cursor")?.scrollIntoView({ block: "nearest", inline: "nearest" });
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
    part("matched").textContent = wanted ? `Matched: ${share}` : "";
    draw();
  }

  part("controls").removeAttribute("display");
  part("search").oninput = (event) => search(event.target.value);
  part("reset").onclick = () => zoom(boxes[0]);
  scope.addEventListener("keydown", (event) => {
    if (event.key === "Escape") zoom(boxes[0]);
    if (event.target.matches("input, button, summary") || event.altKey || event.ctrlKey) return;
    if (event.key === "/") part("search").focus();
    else if (event.key === "Enter" && cursor) zoom(cursor);
    else if (event.key.startsWith("Arrow")) move(event.key);
    else return;
    event.preventDefault();
  });
  draw();
}
