// Starts the flame graph of flame.js in an SVG file of its own, and keeps its controls at the top of the window.
const svg = document.documentElement;
const part = (id) => document.getElementById(id);

// Sizes a foreignObject to its content, and returns the height that it needs.
function fit(holder, width) {
  holder.setAttribute("width", width);
  holder.setAttribute("height", holder.firstElementChild.offsetHeight);
  return holder.firstElementChild.offsetHeight + 4;
}

function keepControlsInView() {
  part("controls").setAttribute("y", scrollY * svg.viewBox.baseVal.width / page.availableWidth());
}

const page = {
  availableWidth: () => Math.round(svg.getBoundingClientRect().width),
  above: (width) => fit(part("controls"), width),
  below(width, y) {
    part("key").setAttribute("y", y);
    return fit(part("key"), width);
  },
  reveal(rect) {
    const box = rect.getBoundingClientRect(), gap = 3 * box.height;
    const covered = part("controls").getBoundingClientRect().height;
    if (box.top < covered) scrollBy(0, box.top - covered - gap);
    else if (box.bottom > innerHeight) scrollBy(0, box.bottom - innerHeight + gap);
    keepControlsInView();
  },
};

part("still").remove();
svg.setAttribute("width", "100%");
for (const id of ["controls", "key"]) part(id).removeAttribute("display");
const graph = flameGraph({ data, svg, scope: document, part, page });
graph.resize();  // Drawing may have brought up a scroll bar, which takes some of the width.
addEventListener("resize", graph.resize);
addEventListener("scroll", keepControlsInView);
// Stacks begin at the bottom, and the top of a deep graph is nearly empty.
addEventListener("load", () => { if (!data.inverted) scrollTo(0, svg.height.baseVal.value); });
