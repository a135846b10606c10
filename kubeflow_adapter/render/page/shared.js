"use strict";
let data, trials, numbers;

function readData() {
  data = JSON.parse(document.getElementById("data").textContent);
  trials = data.trials.map((trial) => ({ ...trial, parameters: new Map(trial.parameters), metrics: new Map(trial.metrics) }));
  numbers = new Map(trials.map((trial, number) => [trial.name, number]));
}

const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);

// One for each chosen trial. None is the blue or the red of the plots' own marks.
const COLOURS = ["#d9480f", "#0b7a55", "#9c36b5", "#0c8599", "#c2255c", "#66710a", "#212529", "#8a5a2b"];

// Text is only ever set as text: names and errors come from users' code.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// By its key, `patch` finds an element again.
function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

function shown(value) {
  if (value === undefined) return "–";
  return typeof value === "number" && !Number.isInteger(value) ? String(Number(value.toPrecision(6))) : String(value);
}

const scoreOf = (trial) => shown(trial.metrics.get(data.objective.metric));
const stateOf = (trial) => trial.state.replace("_", " ");
const addsToChoice = (event) => event.shiftKey || event.ctrlKey || event.metaKey || event.key === " ";

// A group of many items is one stop for Tab, and the arrow keys move within it.
function makeTabStop(group, item) {
  group.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
  item?.setAttribute("tabindex", "0");
}
