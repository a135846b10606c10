// The panel that says all about the chosen trials. It stays in view: beside the page, or at the foot of a narrow one.

const swatch = (place) => element("i", { className: "swatch", style: `background: ${COLOURS[place]}` });

// A long name may break after its dots.
const breakable = (name) => name.split(/(?<=\.)/).flatMap((part) => [part, element("wbr")]);

function firstDifferingStep(some) {
  const results = some.map((trial) => new Map(trial.steps.map(([box, node]) => [node, box])));
  const nodes = new Set(results.flatMap((result) => [...result.keys()]));
  return [...nodes].find((node) => new Set(results.map((result) => result.get(node))).size > 1);
}

function comparisonOf(chosen) {
  const some = chosen.map((number) => trials[number]);
  const cell = (text, place) => element("td", { style: `--colour: ${COLOURS[place]}` }, text);
  const row = (name, cells) => keyed(name, element("tr", { className: new Set(cells).size > 1 ? "differs" : "" },
    element("th", { scope: "row" }, ...breakable(name)), ...cells.map(cell)));
  const group = (title, kind, names) => keyed(kind, element("tbody", {},
    element("tr", { className: "group" }, element("th", { colSpan: some.length + 1 }, title)),
    ...names.map((name) => row(name, some.map((trial) => shown(trial[kind].get(name)))))));
  const metrics = data.metrics.map(({ name }) => name).filter((name) => some.some((trial) => trial.metrics.has(name)));
  const parameters = [...new Set(some.flatMap((trial) => [...trial.parameters.keys()]))];
  const groups = [metrics.length && group("Metrics", "metrics", metrics), parameters.length && group("Parameters", "parameters", parameters)];
  const table = element("table", { className: some.length > 1 ? "several" : "" }, ...groups.filter(Boolean));
  if (some.length === 1) return [table];

  const heading = (trial, place) => {
    const remove = element("button", { className: "remove", title: `Remove ${trial.name}`, ariaLabel: `Remove ${trial.name}` }, "×");
    remove.dataset.remove = chosen[place];
    return keyed(trial.name, element("th", { scope: "col", style: `--colour: ${COLOURS[place]}` }, swatch(place), remove, element("div", {}, trial.name)));
  };
  table.prepend(element("thead", {}, element("tr", {}, element("td", { className: "corner" }), ...some.map(heading)), row("State", some.map(stateOf))));
  const step = firstDifferingStep(some);
  const parting = element("p", { id: "parting" }, ...(step ? ["They first differ at ", element("b", {}, step), "."] : ["They share every step."]));
  return [parting, table];
}

function headline(trial, place) {
  return [
    element("h2", {}, swatch(place), trial.name),
    element("p", {}, element("b", { className: "result" }, scoreOf(trial)), ` ${data.objective.metric} · `, element("span", { className: `verdict ${trial.state}` }, stateOf(trial))),
  ];
}

const fact = (name, ...parts) => [keyed(`dt ${name}`, element("dt", {}, name)), keyed(name, element("dd", {}, ...parts))];

function commandFact(name, command) {
  const [title, value] = fact(name, ...copyable(command));
  value.className = "copyable";
  return [title, value];
}

// What went wrong comes before all else that is said of a trial.
function troubleOf({ state, error, logEnd = "", logCommand }) {
  const count = logEnd.split("\n").length;
  const end = element("details", { open: true }, element("summary", {}, count > 1 ? `${count} lines` : "1 line"),
    element("div", { className: "log", tabIndex: 0, role: "group", ariaLabel: "The end of the log" }, element("pre", {}, logEnd)));
  return [
    ...(error ? fact(state === "early_stopped" ? "Stopped because" : "Error", element("code", {}, error)) : []),
    ...(logEnd ? fact("End of the log", end) : []),
    ...(logCommand ? commandFact(logEnd ? "Print all of it" : "The log is empty, or could not be read from here. Print it", logCommand) : []),
  ];
}

function articleOf(trial, place, isAlone) {
  const facts = [
    ...troubleOf(trial),
    ...(trial.promote ? commandFact("Promote it", trial.promote) : []),
    ...trial.facts.flatMap(([name, value]) => fact(name, element("code", {}, value))),
  ];
  const steps = trial.steps.map(([, ...cells]) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  const parts = [keyed("facts", element("dl", {}, ...facts)), keyed("steps", element("table", { className: "steps" }, element("tbody", {}, ...steps)))];
  if (place === 0) [parts[0].id, parts[1].id] = ["facts", "steps"];
  // Alone, a trial with an error has its numbers after that, so that the error and the log are in view at once.
  if (isAlone && trial.error) parts.splice(1, 0, keyed("numbers", element("div", { className: "numbers" }, ...comparisonOf([numbers.get(trial.name)]))));
  return keyed(trial.name, element("article", {}, ...(isAlone ? [] : headline(trial, place)), ...parts));
}

let detailsOf = "";
function showDetails(chosen, remark) {
  const some = chosen.map((number) => trials[number]);
  const isAlone = some.length === 1;
  const fill = (selector, ...parts) => patchChildren(one(selector), element("div", {}, ...parts));
  one("#choice").value = chosen[0];
  for (const option of one("#compare").options) option.disabled = option.value !== "" && chosen.includes(Number(option.value));
  fill("#remark", remark);
  fill("#summary", ...chosen.map((_, place) => swatch(place)), isAlone ? `${some[0].name} · ${scoreOf(some[0])}` : `${some.length} trials`);
  fill("#comparison", ...(isAlone ? headline(some[0], 0) : []), ...(isAlone && some[0].error ? [] : comparisonOf(chosen)));
  fill("#articles", ...some.map((trial, place) => articleOf(trial, place, isAlone)));
  const names = JSON.stringify(some.map(({ name }) => name));
  if (names !== detailsOf && !one("#chosen .controls").contains(document.activeElement)) one("#chosen").scrollTop = 0;
  detailsOf = names;
}

function unfold(isOpen) {
  one("#fold").setAttribute("aria-expanded", isOpen);
  document.documentElement.classList.toggle("unfolded", isOpen);
}

one("#fold").addEventListener("click", () => unfold(one("#fold").getAttribute("aria-expanded") !== "true"));
