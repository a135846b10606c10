// `report --live`: ask for a newer page every second, and patch this one with it where the reader stands.

const hasTrials = Boolean(document.getElementById("data"));
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// An update in the middle of a drag would end it.
let isPressing = false;
addEventListener("pointerdown", ({ button }) => { isPressing = button === 0; }, true);
addEventListener("pointermove", ({ buttons }) => { isPressing &&= buttons > 0; }, true);
for (const kind of ["pointerup", "pointercancel", "change", "keydown"]) addEventListener(kind, () => { isPressing = false; }, true);

function tell(problem) {
  const [status, text] = [document.getElementById("live"), problem ? `Not up to date. ${problem} Trying again.` : "Live: this page keeps itself current."];
  status.classList.toggle("behind", Boolean(problem));
  if (status.textContent !== text) status.textContent = text;
}

// Gives a function that scrolls the first part that reaches below `edge` back to where it is now, whatever has grown above it.
function anchor(scroller, parts, edge) {
  const offset = (part) => part.getBoundingClientRect().top - edge();
  const part = scroller.scrollTop > 0 && parts.find((part) => part.offsetHeight && offset(part) + part.offsetHeight > 0);
  const before = part && offset(part);
  return () => { if (part?.isConnected && part.offsetHeight) scroller.scrollTop += offset(part) - before; };
}

async function apply(body) {
  const fresh = new DOMParser().parseFromString(body, "text/html");
  const table = one("#trials .scroll");
  const settled = visibleRows().filter((row) => trials[row.dataset.trial].state !== "running"); // The others may move far.
  const restorers = [
    anchor(table, settled, () => table.getBoundingClientRect().top),
    anchor(document.scrollingElement, all("#best, #trials .scroll, .plot, .graph"), () => innerHeight / 2),
  ];
  const browsed = compare.value;
  for (const part of ["header", "main", "#details", "#data"]) patch(one(part), fresh.querySelector(part));
  compare.value = browsed;
  // The heights come first, so that nothing moves once the place is restored.
  for (const place of all(".plot")) {
    const twin = [...fresh.querySelectorAll(`#${place.closest("section").id} .plot`)].find(({ dataset }) => dataset.key === place.dataset.key);
    if (twin) place.style.height = twin.style.height;
  }
  const drawn = start();
  for (const restore of restorers) restore();
  await drawn;
}

async function follow() {
  if (hasTrials) await started;
  for (;;) {
    await pause(1);
    if (document.hidden) continue;
    const answer = fetch(`update?from=${document.body.dataset.version}`, { signal: AbortSignal.timeout(30_000) });
    const { problem, version, body } = await answer.then((got) => got.json()).catch(() => ({ problem: "The command that serves it does not answer." }));
    tell(problem);
    if (!body || isPressing) continue;
    // Before the first trial there is no place to keep.
    if (!hasTrials || !body.includes('<script id="data"')) return location.reload();
    await apply(body).catch(reportError);
    document.body.dataset.version = version;
  }
}

tell("");
follow();
