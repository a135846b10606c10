// What a plot says of a point. Plotly's own label cannot wrap, so on a narrow screen it would cover the point.

const GAP = 14;

function linesOf({ number, x, y, text }, figure) {
  const trial = trials[number];
  const title = `${trial.name}, ${stateOf(trial)}`;
  if (text) return [title, text];
  if (figure.metric) return [title, `${figure.metric} = ${shown(y)} at report ${x}`];
  const metrics = [data.objective.metric, figure.against].filter(Boolean).map((name) => [name, trial.metrics.get(name)]);
  // The plot's own parameter comes first, since a low window may cut the last lines off.
  const parameters = [...trial.parameters].sort(([a], [b]) => (b === figure.name) - (a === figure.name)).slice(0, 12);
  return [title, ...[...metrics, ...parameters].map(([name, value]) => `${name} = ${shown(value)}`)];
}

// Where the window ends, or the panel at its foot begins.
function footOfView() {
  const panel = one("#details");
  return getComputedStyle(panel).position === "fixed" ? panel.getBoundingClientRect().top : innerHeight;
}

class Tooltip {
  constructor(place) {
    this.place = place;
    this.box = element("div", { className: "hovertext" });
    this.ring = element("div", { className: "pointed" });
  }

  get isShown() {
    return this.box.isConnected;
  }

  // Above the point if it fits there, or else on the side with more room.
  show(lines, [x, y], bringsIntoView) {
    const { box, ring, place } = this;
    const inView = () => place.getBoundingClientRect().top + y;
    if (bringsIntoView) scrollBy(0, Math.max(inView() + 2 * GAP - footOfView(), 0) + Math.min(inView() - 2 * GAP, 0));
    box.replaceChildren(...lines.map((line) => element("div", {}, line)));
    box.style.cssText = "left: 0";
    place.append(ring, box);
    const [above, below] = [inView() - GAP, footOfView() - inView() - GAP];
    const isAbove = box.offsetHeight <= above || above > below;
    box.style.maxHeight = `${isAbove ? above : below}px`;
    box.style.top = `${isAbove ? y - GAP - box.offsetHeight : y + GAP}px`;
    box.style.left = `${Math.max(Math.min(x - box.offsetWidth / 2, place.clientWidth - box.offsetWidth), 0)}px`;
    ring.style.cssText = `left: ${x}px; top: ${y}px`;
  }

  hide() {
    this.box.remove();
    this.ring.remove();
    this.place.classList.remove("pointing");
  }
}
