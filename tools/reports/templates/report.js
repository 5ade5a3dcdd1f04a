const root = document.documentElement;
root.classList.add("live");

for (const graph of document.querySelectorAll(".flame")) {
  const data = JSON.parse(graph.querySelector("script").textContent);
  flame(data, graph.querySelector("svg"), graph, (name) => graph.querySelector(`.${name}`));
}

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

document.getElementById("theme").onclick = () => root.classList.toggle("flipped");
