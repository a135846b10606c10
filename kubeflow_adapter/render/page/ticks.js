// The ticks of a log axis, at any zoom and width. Plotly's own take no heed of how wide their labels are.

const LETTER = 7.5; // In pixels.
const multiples = (low, high, step) => Array.from({ length: Math.max(Math.floor(high / step) - Math.ceil(low / step) + 1, 0) }, (_, at) => (Math.ceil(low / step) + at) * step);

// From the most ticks to the fewest. The ends are exponents.
function* logTickChoices(low, high) {
  const [least, most] = [10 ** low, 10 ** high];
  if (high - low < 1) {
    const unit = 10 ** Math.floor(Math.log10(most - least) - 1);
    for (const step of [1, 2, 5, 10, 20, 50, 100]) yield multiples(least, most, step * unit);
  } else if (high - low < 3) {
    for (const starts of [[1, 2, 5], [1, 3]]) yield multiples(low - 1, high, 1).flatMap((power) => starts.map((start) => start * 10 ** power));
  }
  for (const stride of [1, 2, 3, 5, 10, 20, 50, 100, 200]) yield multiples(low, high, stride).map((power) => 10 ** power);
}

function logTicks(axis, given, isAcross) {
  const [low, high] = [Math.min(...axis.range), Math.max(...axis.range)].map((end) => Math.min(Math.max(end, -300), 300));
  const inExponents = given.tickformat?.endsWith("e") || low < -6 || high > 7;
  const labelled = (values, digits) => values.filter((value) => value >= 10 ** low && value <= 10 ** high).map((value) => {
    const round = Number(value.toPrecision(digits));
    return [value, (inExponents ? round.toExponential() : String(round)).replace("-", "−")];
  });
  const hasRoom = (ticks) => ticks.slice(1).every(([value, text], at) => (
    text !== ticks[at][1] && Math.abs(axis.d2p(value) - axis.d2p(ticks[at][0])) >= (isAcross ? (LETTER * (text.length + ticks[at][1].length)) / 2 + 10 : 28)));
  const ofValues = labelled(given.tickvals ?? [], 4);
  if (ofValues.length > 1 && hasRoom(ofValues)) return ofValues;
  const choices = [...logTickChoices(low, high)].map((values) => labelled(values, 12)).filter((ticks) => ticks.length);
  return choices.find(hasRoom) ?? choices.at(-1)?.slice(0, 1) ?? [];
}

// What to change in a plot's layout. `given` is the axis as the figure has it.
function tickChanges(name, place, given, isZoomed) {
  const [axis, now] = [place._fullLayout[name], place.layout[name]];
  if (!axis || given.fixedrange) return {};
  if (axis.type !== "log") {
    // Ticks at the values themselves may all lie outside a zoom.
    const tickmode = isZoomed ? "auto" : "array";
    return given.tickvals && !given.ticktext && axis.tickmode !== tickmode ? { [`${name}.tickmode`]: tickmode } : {};
  }
  const ticks = logTicks(axis, given, name === "xaxis");
  const ticktext = ticks.map(([, text]) => text);
  if (String(ticktext) === String(now.ticktext ?? "none")) return {};
  return { [`${name}.tickmode`]: "array", [`${name}.tickvals`]: ticks.map(([value]) => value), [`${name}.ticktext`]: ticktext, [`${name}.tickangle`]: 0 };
}
