// The graph of steps: which of its boxes the chosen trials computed, and which they reused.

const graph = one(".boxes");
let boxes, edges;
const rowOf = (box) => Number(box.style.getPropertyValue("--row"));
const placeOf = (box) => parseFloat(box.style.getPropertyValue("--at"));

function readGraph() {
  boxes = new Map(all(".box").map((box) => [box.dataset.box, box]));
  edges = all(".boxes path");
  const nodeNames = all(".graph li span").map((name) => name.textContent);
  for (const box of boxes.values()) {
    const author = box.matches(".foreign") ? "outside this experiment" : `by ${trials[box.dataset.trial].name}`;
    box.title = `${nodeNames[rowOf(box)]}, ${box.matches(".failed, .stopped, .running") ? "tried" : "computed"} ${author}`;
    box.setAttribute("aria-label", box.title);
  }
  if (!one('.box[tabindex="0"]')) makeTabStop(graph, one(".box"));
}

function markGraph(chosen) {
  for (const part of graph.querySelectorAll(".lit")) part.classList.remove("lit", "computed", "reused");
  // Where the chosen trials share a box, it has the colour of the one that computed it, or else of the first.
  for (const [place, number] of [...chosen.entries()].reverse()) {
    const own = new Map(trials[number].steps.map(([box, , state]) => [String(box), state]));
    for (const [id, state] of own) {
      const box = boxes.get(id);
      if (box.matches(".computed")) continue;
      box.classList.remove("reused");
      box.classList.add("lit", state === "reused" ? "reused" : "computed");
      box.style.setProperty("--colour", COLOURS[place]);
    }
    for (const edge of edges.filter(({ dataset }) => own.has(dataset.from) && own.has(dataset.to))) {
      edge.classList.add("lit");
      edge.style.setProperty("--colour", COLOURS[place]);
      edge.parentNode.append(edge);
    }
  }
}

graph.addEventListener("focusin", (event) => makeTabStop(graph, event.target));
graph.addEventListener("keydown", (event) => {
  const from = event.target;
  const down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const distance = (box) => Math.abs(placeOf(box) - placeOf(from));
  const beside = { ArrowLeft: from.previousElementSibling, ArrowRight: from.nextElementSibling }[event.key];
  const next = down ? [...boxes.values()].filter((box) => rowOf(box) === rowOf(from) + down).sort((a, b) => distance(a) - distance(b))[0] : beside;
  if (!next?.matches(".box")) return;
  event.preventDefault();
  next.focus();
});
