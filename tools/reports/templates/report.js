// Brings the report to life: its flame graphs, its Copy buttons and its theme.

const root = document.documentElement;
root.classList.add("live");

// The reader's choices are kept in the browser's history, where they outlast a reload.
const choices = { ...history.state };

function remember(changes) {
  Object.assign(choices, changes);
  history.replaceState(choices, "");
}

// Following a link within the page makes a new entry in the history, which starts empty.
addEventListener("hashchange", () => remember({}));

function startFlameGraph(element) {
  const part = (name) => element.querySelector(`.${name}`);
  const picture = part("picture");
  const page = {
    availableWidth: () => picture.clientWidth,
    above: () => 0,
    below: () => 0,
    // The line that describes the box is brought into view with it.
    reveal(rect) {
      const box = rect.getBoundingClientRect();
      const frame = picture.getBoundingClientRect();
      if (box.top < frame.top + box.height || box.bottom > frame.bottom - box.height) {
        picture.scrollTop += box.top - frame.top - frame.height / 3;
      }
      part("stage").scrollIntoView({ block: "nearest" });
    },
  };
  const data = JSON.parse(element.querySelector("script").textContent);
  const graph = flameGraph({ data, svg: element.querySelector("svg"), scope: element, part, page });
  new ResizeObserver(graph.resize).observe(picture);
  return { element, graph, hasSlices: "slices" in data };
}

const flameGraphs = [...document.querySelectorAll(".flame")].map(startFlameGraph);

for (const button of document.querySelectorAll(".copy")) {
  const lines = button.previousElementSibling;
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(lines.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(lines);
      button.textContent = "Press Ctrl+C";
    }
  };
  button.onblur = () => { button.textContent = "Copy"; };
}

root.classList.toggle("flipped", Boolean(choices.isThemeFlipped));
document.getElementById("theme").onclick = () => remember({ isThemeFlipped: root.classList.toggle("flipped") });
