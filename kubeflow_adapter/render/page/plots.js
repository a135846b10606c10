// Drawing the plots, lighting the chosen trials in them, and using them by keyboard.

// With dragging off, a swipe over a plot scrolls the page.
const isTouched = matchMedia("(any-pointer: coarse), (max-width: 760px)");

function drawing(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const AXES = ["xaxis", "yaxis"];

class Plot {
  constructor(place) {
    this.place = place;
    this.chosen = [];
    this.zoomed = {}; // The range of each axis that the reader has changed.
    this.overlay = drawing("svg", { class: "overlay", "aria-hidden": true });
    this.tooltip = new Tooltip(place);
    place.addEventListener("keydown", (event) => this.press(event));
    place.addEventListener("blur", () => this.tooltip.hide());
    // After a tap, the tooltip stays until the next one.
    place.addEventListener("pointerleave", ({ pointerType }) => pointerType !== "touch" && this.tooltip.hide());
    place.addEventListener("pointermove", (event) => this.point(event.buttons ? null : this.pointAt(event)));
  }

  // A newer figure of the same thing keeps the zoom.
  async draw(figure) {
    const [place, before, drawn] = [this.place, this.figure, JSON.stringify(figure)];
    if (drawn === this.drawn) return;
    [this.figure, this.drawn] = [figure, drawn];
    if (before?.name !== figure.name) this.zoomed = {};
    if (before?.seconds && this.zoomed.xaxis) this.zoomed.xaxis = this.zoomed.xaxis.map((end) => (end * before.seconds) / figure.seconds);
    const layout = { ...structuredClone(figure.layout), hovermode: false, dragmode: isTouched.matches ? false : "zoom" };
    for (const [name, range] of Object.entries(this.zoomed)) {
      const { type } = place._fullLayout[name];
      if ((type === "category") !== (layout[name].type === "category")) delete this.zoomed[name];
      else Object.assign(layout[name], { range: [...range], autorange: false, type });
    }
    const config = { responsive: true, displayModeBar: false, showTips: false, showAxisDragHandles: !isTouched.matches, doubleClick: false };
    place.style.height = `${layout.height}px`;
    await Plotly.react(place, figure.data.map((trace) => ({ ...trace })), layout, config);
    if (!before) this.listen();
    this.light(this.chosen);
    await this.fitTicks();
    if (this.tooltip.isShown) this.point(this.points.find(({ name, x, y }) => name === this.pointed.name && x === this.pointed.x && y === this.pointed.y));
  }

  listen() {
    this.place.on("plotly_afterplot", () => {
      this.light(this.chosen);
      setTimeout(() => this.fitTicks());
    });
    this.place.on("plotly_relayout", (changes) => {
      for (const name of AXES.filter((name) => `${name}.range[0]` in changes || `${name}.range[1]` in changes)) {
        this.zoomed[name] = [...this.place._fullLayout[name].range];
        this.tooltip.hide();
      }
    });
    this.place.on("plotly_doubleclick", () => Object.keys(this.zoomed).length && setTimeout(() => this.zoom(0)));
    // Plotly swallows the click that ends a drag. For a tap it adds two of its own, of which one has no place.
    let isNewPress = false;
    this.place.addEventListener("pointerdown", () => { isNewPress = true; });
    this.place.addEventListener("click", (event) => {
      if (!isNewPress || !event.clientX || event.detail > 1) return;
      isNewPress = false;
      const point = this.pointAt(event);
      if (point) this.choose(point, event);
      else this.tooltip.hide();
    });
  }

  choose(point, event) {
    for (const other of plots.values()) other.tooltip.hide();
    this.stop = point;
    pick(point.number, addsToChoice(event));
    this.point(point, true);
  }

  fitTicks() {
    if (!this.place._fullLayout) return null;
    const changes = Object.assign({}, ...AXES.map((name) => tickChanges(name, this.place, this.figure.layout[name], name in this.zoomed)));
    return Object.keys(changes).length ? Plotly.relayout(this.place, changes) : null;
  }

  // Plotly would draw every point again for any change, which is slow for many trials. So the chosen ones go on a layer of ours.
  light(chosen) {
    this.chosen = chosen;
    const axes = this.place._fullLayout;
    if (!axes?.xaxis) return;
    this.overlay.replaceChildren(...chosen.flatMap((number, place) => this.marksOf(number, COLOURS[place], axes)));
    this.place.querySelector(".main-svg").after(this.overlay);
  }

  marksOf(number, stroke, { xaxis, yaxis, yaxis2 }) {
    const isShown = (axis, value) => axis.d2p(value) >= 0 && axis.d2p(value) <= axis._length;
    const clipped = (points, width) => drawing("svg", { x: xaxis._offset, y: yaxis._offset, width: xaxis._length, height: yaxis._length },
      drawing("polyline", { points: points.join(" "), stroke, "stroke-width": width }));
    if (this.place.closest("#timeline")) return [clipped([0, xaxis._length].map((x) => [x, yaxis.d2p(number)]), 1.5)];
    return this.figure.data.filter((trace) => trace.customdata).flatMap((trace) => {
      const own = [];
      for (let at = trace.customdata.indexOf(number); trace.customdata[at] === number; at++) {
        if (trace.x[at] !== null && trace.y[at] !== null) own.push([trace.x[at], trace.y[at]]);
      }
      const vertical = trace.yaxis ? yaxis2 : yaxis;
      if (own.length > 1) return [clipped(own.map(([x, y]) => [xaxis.d2p(x), yaxis.d2p(y)]), 3)];
      return own.filter(([x, y]) => isShown(xaxis, x) && isShown(vertical, y)).map(([x, y]) => (
        drawing("circle", { cx: xaxis._offset + xaxis.d2p(x), cy: vertical._offset + vertical.d2p(y), r: 8, stroke, "stroke-width": 2.5 })));
    });
  }

  // All that can be pointed at. In the timeline that is a whole bar, from `x` to `end`.
  get points() {
    if (this.pointsOf !== this.figure) {
      this.pointsOf = this.figure;
      this.known = this.figure.data.flatMap((trace, curveNumber) => (trace.customdata ?? []).flatMap((number, index) => {
        const [x, y] = [trace.x[index], trace.y[index]];
        if (x === null || y === null || (trace.text && index && trace.x[index - 1] !== null)) return [];
        const end = (trace.text ? trace.x[index + 1] : null) ?? x;
        return [{ number, name: trials[number].name, curveNumber, x, y, end, text: trace.text?.[index], axis: trace.yaxis ? "yaxis2" : "yaxis" }];
      }));
    }
    return this.known;
  }

  // In the plot's own pixels, or null if the zoom hides it. Of a bar, it is the part that is nearest to `near`.
  pixelsOf({ x, y, end, axis }, near) {
    const [across, up] = [this.place._fullLayout.xaxis, this.place._fullLayout[axis]];
    const [from, to, height] = [Math.max(across.d2p(x), 0), Math.min(across.d2p(end), across._length), up.d2p(y)];
    if (!(from <= to && height >= 0 && height <= up._length)) return null;
    return [Math.min(Math.max(near ?? (from + to) / 2 + across._offset, from + across._offset), to + across._offset), height + up._offset];
  }

  pointAt({ clientX, clientY }) {
    if (!this.place._fullLayout?.xaxis) return null;
    const { left, top } = this.place.getBoundingClientRect();
    let [found, least] = [null, 20];
    for (const point of this.points) {
      const at = this.pixelsOf(point, clientX - left);
      if (!at) continue;
      // Where a wait meets a bar or a mark, the reader means that.
      const isWait = point.text && this.figure.data[point.curveNumber].name === "waited";
      const distance = Math.hypot(at[0] - clientX + left, at[1] - clientY + top) + (isWait ? 4 : 0);
      if (distance <= least) [found, least] = [{ ...point, near: clientX - left }, distance];
    }
    return found;
  }

  point(point, bringsIntoView = false) {
    const at = point && this.pixelsOf(point, point.near);
    this.pointed = point;
    this.place.classList.toggle("pointing", Boolean(at));
    if (at) this.tooltip.show(linesOf(point, this.figure), at, bringsIntoView);
    else this.tooltip.hide();
  }

  // One point of each trial, from left to right. In the timeline it is every bar, trial by trial.
  get stops() {
    if (this.place.closest("#timeline")) return [...this.points].sort((a, b) => a.y - b.y || a.x - b.x);
    return [...new Map(this.points.map((point) => [point.number, point])).values()].sort((a, b) => (a.x > b.x) - (a.x < b.x) || a.y - b.y);
  }

  press(event) {
    const stops = this.place._fullLayout ? this.stops.filter((stop) => this.pixelsOf(stop)) : [];
    // After an update, the same trial's point is another object.
    const at = stops.includes(this.stop) ? stops.indexOf(this.stop) : stops.findIndex(({ name }) => name === this.stop?.name);
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const zoom = { "+": 0.5, "=": 0.5, "-": 2, 0: 0 }[event.key];
    if (event.altKey || event.ctrlKey || event.metaKey || !this.figure) return;
    if (move && stops.length) {
      this.stop = stops[Math.min(Math.max(at + move, 0), stops.length - 1)];
      this.point(this.stop, true);
      one("#spoken").textContent = linesOf(this.stop, this.figure).slice(0, 2).join(", ");
    } else if (zoom !== undefined) {
      this.zoom(zoom, stops[at]);
    } else if (["Enter", " "].includes(event.key) && at >= 0) {
      this.choose(stops[at], event);
    } else if (event.key === "Escape") {
      this.tooltip.hide();
    } else {
      return;
    }
    event.preventDefault();
  }

  // Around the present point, if there is one. A factor of 0 shows all again.
  async zoom(factor, point) {
    const changes = {};
    for (const name of AXES.filter((name) => !this.figure.layout[name].fixedrange)) {
      const { range: [low, high], type } = this.place._fullLayout[name];
      const isOnAxis = point && type !== "category" && (name === "xaxis" || point.axis === name);
      const middle = !isOnAxis ? (low + high) / 2 : type === "log" ? Math.log10(point[name[0]]) : point[name[0]];
      const range = factor ? [low, high].map((end) => middle + (end - middle) * factor) : this.figure.layout[name].range;
      if (factor) this.zoomed[name] = range;
      else delete this.zoomed[name];
      Object.assign(changes, range ? { [`${name}.range`]: [...range] } : { [`${name}.autorange`]: true });
    }
    await Plotly.relayout(this.place, changes);
    this.point(point);
    await this.fitTicks();
  }
}

const plots = new Map();

function readPlots() {
  for (const place of [...plots.keys()].filter((place) => !place.isConnected)) {
    Plotly.purge(place);
    plots.delete(place);
  }
  for (const place of all(".plot").filter((place) => !plots.has(place))) plots.set(place, new Plot(place));
}

// The page can answer between any two.
async function drawPlots() {
  for (const [name, figures] of Object.entries(data.plots)) {
    for (const [index, figure] of figures.entries()) {
      await new Promise((resolve) => setTimeout(resolve));
      await plots.get(all(`#${name} .plot`)[index]).draw(figure);
    }
  }
}

function lightPlots(chosen) {
  for (const plot of plots.values()) plot.light(chosen);
  one("#curves .names")?.replaceChildren(...chosen.map((number, place) => element("span", {}, swatch(place), trials[number].name)));
}

isTouched.addEventListener("change", () => {
  for (const place of all(".js-plotly-plot")) Plotly.relayout(place, { dragmode: isTouched.matches ? false : "zoom" });
});
