// The table of trials: sorting, filtering, and marking the chosen ones.

const tableBody = one("#trials tbody");
const labels = document.head.appendChild(element("style"));
const visibleRows = () => [...tableBody.rows].filter((row) => !row.hidden);
let rows, wordsOf, filteredBy, sortedBy;

function readTable() {
  rows = new Map([...tableBody.rows].map((row) => [Number(row.dataset.trial), row]));
  wordsOf = new Map([...rows].map(([number, row]) => [number, plain([...[...row.cells].map((cell) => cell.textContent), trials[number].error].join(" "))]));
  [filteredBy, sortedBy] = [null, null];
  // On a narrow screen a row is a card, in which each value follows its column's name.
  labels.textContent = all("#trials thead th").map(({ cellIndex, textContent }) => (
    `#trials td:nth-child(${cellIndex + 1})::before { content: "${CSS.escape(textContent)}"; }`)).join("\n");
}

function showFilter(text) {
  if (one("#filter").value !== text) one("#filter").value = text;
  if (text === filteredBy) return;
  filteredBy = text;
  const { tests, problems, readings } = new Filter(text, wordsOf);
  for (const [number, row] of rows) {
    const isHidden = !tests.every((test) => test(trials[number], wordsOf.get(number)));
    if (row.hidden !== isHidden) row.hidden = isHidden;
  }
  const visible = visibleRows();
  if (!visible.length && !problems.length) problems.push("No trial matches all of these at once.");
  one("#shown").value = [`${visible.length} of ${rows.size}`, ...readings].join(", ");
  patchChildren(one("#not-understood"), element("p", {}, problems.join(" ")));
  if (!tableBody.querySelector('[tabindex="0"]:not([hidden])')) makeTabStop(tableBody, visible[0]);
}

function markRows(chosen) {
  for (const row of new Set([...tableBody.querySelectorAll(".lit, tr:has(:checked)"), ...chosen.map((number) => rows.get(number))])) {
    const place = chosen.indexOf(Number(row.dataset.trial));
    row.classList.toggle("lit", place >= 0);
    row.style.setProperty("--colour", COLOURS[place] ?? "");
    row.querySelector("input").checked = place >= 0;
  }
}

const STATES = ["succeeded", "running", "early_stopped", "silent", "failed"];
const inTextOrder = new Intl.Collator("en", { numeric: true }).compare;

// Numbers come before text, and blanks last, in either direction. So trials without a result stay at the end.
function sortingValue(row, header) {
  const [trial, cell] = [trials[row.dataset.trial], row.cells[header.cellIndex]];
  if (header.dataset.key === "state") return [0, STATES.indexOf(trial.state) + (trial.isEligible ? 0 : 0.5)];
  if ("value" in cell.dataset) return [0, Number(cell.dataset.value)];
  return [["", "–"].includes(cell.textContent) ? 2 : 1, cell.textContent];
}

// Without a column, and among equals, the better trial comes first.
function showOrder(column, order) {
  if (sortedBy === `${column} ${order}`) return;
  sortedBy = `${column} ${order}`;
  const header = all("#trials thead th").find(({ dataset }) => dataset.key === column);
  const sign = order === "descending" ? -1 : 1;
  for (const other of all("#trials thead th")) other.ariaSort = other !== header ? null : sign > 0 ? "ascending" : "descending";
  const entries = [...tableBody.rows].map((row) => [row, ...(header ? sortingValue(row, header) : [0, 0])]);
  entries.sort(([first, kind, a], [second, otherKind, b]) => (
    kind - otherKind || sign * (kind ? inTextOrder(a, b) : a - b) || first.dataset.rank - second.dataset.rank));
  arrange(tableBody, entries.map(([row]) => row));
}

tableBody.addEventListener("focusin", (event) => makeTabStop(tableBody, event.target.closest("tr")));
tableBody.addEventListener("keydown", (event) => {
  const visible = visibleRows();
  const at = visible.indexOf(event.target.closest("tr"));
  const next = visible[{ ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: visible.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  next.focus({ preventScroll: true });
  next.cells[0].scrollIntoView({ block: "nearest", inline: "nearest" });
});

// The heading and the first two columns stay in view. Whatever takes the focus is scrolled clear of them.
new ResizeObserver(() => {
  const [name, objective] = all("#trials thead th");
  const sizes = { name: name.offsetWidth, fixed: name.offsetWidth + objective.offsetWidth, heading: name.offsetHeight };
  for (const [what, size] of Object.entries(sizes)) document.documentElement.style.setProperty(`--${what}`, `${size}px`);
}).observe(one("#trials thead th"));
one("#trials thead").addEventListener("focusin", ({ target }) => {
  target.scrollIntoView({ block: "nearest", inline: "nearest" });
  // A heading may be wider than the room beside those columns. Then its start is what has to show.
  const covered = one("#trials thead th:nth-child(2)").getBoundingClientRect().right - target.getBoundingClientRect().left;
  if (target.parentNode.cellIndex > 1 && covered > 0) one("#trials .scroll").scrollLeft -= covered + 4;
});
