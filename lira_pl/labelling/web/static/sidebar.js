// The estimate and its chart, the classes, and the confused pairs.

import { $, button, counted, element, percent, say, tagged } from "./elements.js";
import { NONE_OF_THESE, SKIPPED, UNSURE, classNumbers, current, nameOf, record } from "./record.js";

export const CLASS_KEYS = [..."1234567890"];
const OTHER_KEYS = { [NONE_OF_THESE]: "N", [SKIPPED]: "S" };

let drawn;

export function drawSidebar(browse) {
  const { status, history, classes, tallies, confused } = record;
  const content = JSON.stringify([status, history, classes, tallies, confused]);
  if (content === drawn) return; // A row that is replaced loses a click that is under way.
  drawn = content;
  drawEstimate(status, history);
  const others = [NONE_OF_THESE, UNSURE, SKIPPED].filter((number) => tallies[number]?.images);
  $("classes").replaceChildren(...[...classNumbers(), ...others].map((number, place) => {
    const { images = 0, labels = 0, precision, recall } = tallies[number] ?? {};
    return Object.assign(button(
      "row",
      () => browse(number),
      element("kbd", "", number < 0 ? OTHER_KEYS[number] : CLASS_KEYS[place]),
      ...tagged(number, nameOf(number)),
      element("span", "number", images.toLocaleString("en")),
      ...[precision, recall].map((share) => element("span", "number tested", percent(share) || "–")),
    ), { title: `${counted(images, "image")}, ${labels} labelled` });
  }));
  const pairs = confused.filter(([first, second]) => current(first) === first && current(second) === second);
  $("confused-section").hidden = !pairs.length;
  $("confused").replaceChildren(...pairs.map(([first, second, images]) => button(
    "row",
    () => browse(first, second),
    element("span", "name", `${nameOf(first)} ↔ ${nameOf(second)}`),
    element("span", "number", `≈ ${images}`),
  )));
}

function drawEstimate(status, history) {
  const isTested = status.accuracy != null;
  $("app").classList.toggle("untested", !isTested);
  $("accuracy").textContent = isTested ? percent(status.accuracy, 1) : "Not tested yet";
  $("accuracy").classList.toggle("reached", status.reached);
  const low = Math.floor(1000 * status.low) / 1000; // Rounded up, it could seem to reach the target.
  say("interval", isTested && `likely ${percent(low, 1)} to ${percent(status.high, 1)}`);
  $("tally").textContent = `${counted(status.labels, "label")} for ${counted(status.images, "image")}`
    + (status.unreadable ? `, and ${status.unreadable} unreadable` : "")
    + (status.studied < status.images ? `. The classes below are those of a random ${status.studied.toLocaleString("en")}.` : "");
  $("chart").replaceChildren();
  if (history.length > 1) drawChart(history.map(([labels, accuracy, low, high]) => ({ labels, accuracy, low, high })), status.target);
}

function drawChart(history, target) {
  const [left, right, top, bottom] = [32, 294, 8, 72];
  const fewest = history[0].labels, most = history.at(-1).labels;
  const floor = Math.floor(10 * Math.min(target - 0.05, ...history.map((one) => one.accuracy))) / 10;
  const x = (labels) => left + (right - left) * (labels - fewest) / (most - fewest);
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
    shape("text", { x: left, y: bottom + 13 }, `${fewest}`),
    shape("text", { x: right, y: bottom + 13, "text-anchor": "end" }, counted(most, "label")),
  );
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}
