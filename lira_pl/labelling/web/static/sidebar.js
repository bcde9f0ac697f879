// The estimate and its chart, the classes, and the confused pairs.

import { $, NONE_OF_THESE, counted, element, nameOf, percent, row, tagged } from "./elements.js";

export function showEstimate({ status, history }) {
  $("accuracy").textContent = percent(status.accuracy, 1);
  $("accuracy").classList.toggle("reached", status.reached);
  $("interval").textContent = `likely ${percent(status.low, 1)} to ${percent(status.high, 1)}`;
  $("tally").textContent = `${counted(status.labels, "label")} for ${counted(status.images, "image")}`
    + (status.unreadable ? `, and ${status.unreadable} unreadable` : "");
  drawChart(history, status.target);
}

export function showClasses({ tallies, confused }, classes, browse) {
  const byName = new Map(tallies.map((tally) => [tally.name, tally]));
  const strangers = byName.get(NONE_OF_THESE)?.images ? [NONE_OF_THESE] : [];
  $("classes").replaceChildren(...[...classes, ...strangers].map((name, place) => {
    const { images = 0, labels = 0, accuracy } = byName.get(name) ?? {};
    const key = name === NONE_OF_THESE ? "N" : place < 10 ? `${(place + 1) % 10}` : "";
    const line = row(
      () => browse(name),
      element("kbd", "", key),
      ...tagged(name, classes),
      element("span", "number", images.toLocaleString("en")),
      element("span", "number", images ? percent(accuracy) : "–"),
    );
    line.title = `${counted(images, "image")}, ${labels} labelled, and their estimated accuracy`;
    return line;
  }));
  $("confused-section").hidden = !confused.length;
  $("confused").replaceChildren(...confused.map(({ first, second, images }) => row(
    () => browse(first, second),
    element("span", "clip", `${nameOf(first)} ↔ ${nameOf(second)}`),
    element("span", "number", `≈ ${Math.round(images)}`),
  )));
}

function drawChart(history, target) {
  const [left, right, top, bottom] = [32, 294, 8, 102];
  const most = Math.max(10, history.at(-1).labels);
  const floor = Math.floor(10 * Math.min(target - 0.05, ...history.map((one) => one.accuracy))) / 10;
  const x = (labels) => left + (right - left) * labels / most;
  const y = (share) => bottom - (bottom - top) * (Math.max(share, floor) - floor) / (1 - floor);
  const points = (key) => history.map((one) => `${x(one.labels)},${y(one[key])}`);
  const level = (share, kind) => [
    shape("line", { class: kind, x1: left, x2: right, y1: y(share), y2: y(share) }),
    shape("text", { x: left - 5, y: y(share) + 3, "text-anchor": "end" }, `${+(100 * share).toFixed(1)}%`),
  ];
  $("chart").replaceChildren(
    ...level(floor, "axis"),
    ...level(target, "target"),
    shape("polygon", { class: "band", points: [...points("high"), ...points("low").reverse()].join(" ") }),
    shape("polyline", { class: "curve", points: points("accuracy").join(" ") }),
    shape("circle", { cx: x(history.at(-1).labels), cy: y(history.at(-1).accuracy), r: 3.5 }),
    shape("text", { x: left, y: bottom + 13 }, "0"),
    shape("text", { x: right, y: bottom + 13, "text-anchor": "end" }, counted(most, "label")),
  );
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}
