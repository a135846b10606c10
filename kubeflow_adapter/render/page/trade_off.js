// The objective against another metric, with the Pareto front and the constraints.

const limitsOf = (name) => (Object.hasOwn(data.constraints, name) ? data.constraints[name] : [null, null]);

// The points that no other beats on one axis without losing on the other.
function paretoFront(points, direction) {
  const { sign } = data.objective;
  if (!sign) return []; // With no objective, no trial beats another.
  const front = [];
  for (const point of [...points].sort((a, b) => direction * (b.x - a.x) || sign * (b.y - a.y))) {
    if (!front.length || sign * point.y > sign * front.at(-1).y) front.push(point);
  }
  return front;
}

function limitShapes(name, axis) {
  const across = axis === "x" ? "y" : "x";
  return limitsOf(name).flatMap((limit, side) => (limit === null ? [] : [{
    type: "line", [`${axis}0`]: limit, [`${axis}1`]: limit, [`${across}ref`]: "paper", [`${across}0`]: 0, [`${across}1`]: 1,
    line: { color: "#b42318", width: 1, dash: "dash" }, showlegend: true, name: `${side ? "at most" : "at least"} ${shown(limit)}`,
  }]));
}

function tradeOff(other, direction) {
  const [objective, against] = [data.metrics[0], data.metrics[other]];
  const points = trials
    .map((trial, number) => ({ trial, number, x: trial.metrics.get(against.name), y: trial.metrics.get(objective.name) }))
    .filter(({ x, y }) => Number.isFinite(x) && Number.isFinite(y));
  const trace = (some, style) => ({ x: some.map(({ x }) => x), y: some.map(({ y }) => y), ...style });
  const marks = (some, name, symbol, color) => trace(some, {
    customdata: some.map(({ number }) => number), name, mode: "markers", marker: { symbol, color, size: trials.length < 100 ? 8 : 5, opacity: 0.75 },
  });
  const finished = points.filter(({ trial }) => trial.state === "succeeded");
  const onFront = points.filter(({ number }) => data.front.includes(number));
  // With trade-offs, the line joins the sweep's own front, which leaves out what cannot be promoted.
  const rivals = new Map(data.tradeOffs).has(against.name) ? onFront : finished;
  const traces = [
    trace(paretoFront(rivals, direction), { name: "Pareto front", mode: "lines", line: { color: "#547fc0", shape: "hv" }, hoverinfo: "skip" }),
    marks(finished.filter(({ trial }) => trial.isEligible).filter((point) => !onFront.includes(point)), "succeeded", ...data.marks.succeeded),
    marks(onFront, "on the front", "diamond", "#0b7a55"),
    marks(finished.filter(({ trial }) => !trial.isEligible), "out of bounds", ...data.marks.out_of_bounds),
    ...Object.entries(data.marks).filter(([state]) => state !== "succeeded")
      .map(([state, mark]) => marks(points.filter(({ trial }) => trial.state === state), state.replace("_", " "), ...mark)),
  ];
  const layout = structuredClone(data.blank.layout);
  for (const [axis, metric] of [[layout.xaxis, against], [layout.yaxis, objective]]) {
    Object.assign(axis, metric.axis).title.text = metric.title;
  }
  layout.shapes = [...limitShapes(against.name, "x"), ...limitShapes(objective.name, "y")];
  return { data: traces.filter(({ x }) => x.length), layout, name: against.name, against: against.name };
}
