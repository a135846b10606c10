// The address holds all that the reader has chosen, and the page is always drawn from it. So a link and Back both work.

const address = () => new URLSearchParams(location.hash.slice(1));

// The page opens on the best trial. If the reader only adds others to it, the address marks it as `unasked`,
// and it leaves the comparison whenever the filter hides it.
function chosenNow() {
  const [given, unasked] = [address().getAll("trial"), numbers.get(address().get("unasked"))];
  const known = [...new Set(given)].filter((name) => numbers.has(name)).map((name) => numbers.get(name));
  const kept = known.filter((number) => number !== unasked || !rows.get(number).hidden);
  return kept.length ? kept.slice(0, COLOURS.length) : [data.first];
}

function showTradeOff() {
  const plot = plots.get(one("#trade-off .plot"));
  if (!plot) return;
  const other = Math.max(data.metrics.findIndex(({ name }) => name === address().get("against")), 1);
  const direction = { less: -1, more: 1 }[address().get("better")] ?? data.metrics[other].direction;
  [one("#against").value, one("#better").value] = [other, direction];
  plot.draw(tradeOff(other, direction));
}

function remarkOn(chosen) {
  const unknown = address().getAll("trial").filter((name) => !numbers.has(name));
  const hidden = chosen.filter((number) => rows.get(number).hidden).map((number) => trials[number].name);
  if (unknown.length) return `This report has no trial ${unknown.join(", ")}.`;
  return hidden.length && chosen.length > 1 ? `The filter hides ${hidden.join(", ")} from the table.` : "";
}

function show(remark = "") {
  showOrder(address().get("sort"), address().get("order"));
  showFilter(address().get("filter") ?? "");
  const chosen = chosenNow();
  markRows(chosen);
  markGraph(chosen);
  showDetails(chosen, remark || remarkOn(chosen));
  showTradeOff();
  lightPlots(chosen);
}

// At the start, and whenever a live page has been patched.
function start() {
  readData();
  readTable();
  readGraph();
  readPlots();
  show();
  return drawPlots();
}

function changeAddress(changes, how = "pushState") {
  const next = address();
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat().filter(Boolean)) next.append(name, value);
  }
  if (String(next) !== String(address())) history[how](null, "", `#${next}`);
}

// `isByName` is for the panel's own list, where the trial that is shown is the one to compare with, hidden or not.
function pick(number, adds, isByName = false) {
  const isDefault = !address().getAll("trial").some((name) => numbers.has(name));
  const now = chosenNow().filter((other) => !isDefault || isByName || !rows.get(other).hidden);
  const toggled = now.includes(number) ? now.filter((other) => other !== number) : [...now, number];
  const chosen = !adds ? [number] : toggled.length ? toggled : now;
  const unasked = isDefault && !isByName ? data.first : numbers.get(address().get("unasked"));
  const fits = chosen.length <= COLOURS.length;
  const staysUnasked = adds && unasked !== number && chosen.includes(unasked);
  if (fits) changeAddress({ trial: chosen.map((other) => trials[other].name), unasked: staysUnasked && trials[unasked].name });
  unfold(true);
  show(fits ? "" : `Up to ${COLOURS.length} trials can be compared. Remove one first.`);
}

function pickFrom(event) {
  const source = event.target.closest("[data-trial]");
  const isBox = event.target.matches("input");
  if (!source || (event.type === "keydown" && (isBox || !["Enter", " "].includes(event.key)))) return;
  if (event.type === "keydown") event.preventDefault();
  pick(Number(source.dataset.trial), isBox || addsToChoice(event));
  (source.cells?.[0] ?? source).scrollIntoView({ block: "nearest", inline: "nearest" }); // The panel may have opened over it.
}

document.addEventListener("click", pickFrom);
document.addEventListener("keydown", pickFrom);
// With Shift, a browser would select all the text since the last click.
document.addEventListener("mousedown", (event) => {
  const source = event.shiftKey && event.target.closest("[data-trial], .plot, #trials thead");
  if (!source) return;
  event.preventDefault();
  getSelection().removeAllRanges();
  source.focus({ preventScroll: true });
});

// In a closed list, each arrow or letter changes the value. That only browses, and Enter or the button adds the trial.
const compare = one("#compare");
let isBrowsing = false;

function addCompared() {
  const number = compare.value;
  [compare.value, one("#add").hidden] = ["", true];
  if (number) pick(Number(number), true, true);
}

function browse(event) {
  isBrowsing = true;
  setTimeout(() => { isBrowsing = false; });
  if (event.key !== "Enter" || !compare.value) return;
  event.preventDefault();
  addCompared();
}

compare.addEventListener("keydown", browse);
compare.addEventListener("keypress", browse);
compare.addEventListener("change", () => (isBrowsing ? (one("#add").hidden = !compare.value) : addCompared()));
one("#add").addEventListener("click", () => {
  compare.focus();
  addCompared();
});

one("#choice").addEventListener("change", ({ target }) => pick(Number(target.value), false));
one("#comparison").addEventListener("click", ({ target }) => {
  if (!target.matches(".remove")) return;
  pick(Number(target.dataset.remove), true);
  compare.focus();
});
one("#filter").addEventListener("input", ({ target }) => {
  changeAddress({ filter: target.value }, "replaceState");
  show();
});
one("#trials thead").addEventListener("click", ({ target }) => {
  const header = target.closest("th");
  if (!header) return;
  const order = { ascending: "descending", descending: "ascending" }[header.ariaSort] ?? header.dataset.first;
  changeAddress({ sort: header.dataset.key, order });
  show();
});
one("header").addEventListener("click", ({ target }) => {
  if (!target.dataset.filter) return;
  changeAddress({ filter: target.dataset.filter });
  show();
  one("#trials").scrollIntoView();
  visibleRows()[0]?.focus({ preventScroll: true });
});
// The address is taken, so these links only move the focus.
document.addEventListener("click", (event) => {
  if (!event.target.matches(".skip")) return;
  event.preventDefault();
  const place = one(event.target.hash);
  if (place.id === "chosen") unfold(true);
  if (!place.hasAttribute("tabindex")) place.tabIndex = -1;
  ((place.id === "trials" && tableBody.querySelector('[tabindex="0"]')) || place).focus();
});
one("#trade-off").addEventListener("change", ({ target }) => {
  const better = target.id === "better" ? (target.value > 0 ? "more" : "less") : "";
  changeAddress({ against: data.metrics[one("#against").value].name, better });
  show();
});
addEventListener("popstate", () => show());
unfold(address().has("trial"));
const started = start().then(() => { document.body.dataset.drawn = ""; });
