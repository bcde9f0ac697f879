// The Counts dialog: a bar for each class, or for each class and part, with its interval.

import { $, coloured, element, say, tagged } from "./elements.js";
import { NONE_OF_THESE, nameOf, record } from "./record.js";
import { get } from "./server.js";

const MOST_BARS = 1500;
const figure = (number) => number.toLocaleString("en");

let latest;

// Without a column, the server takes that of --by.
async function load(query) {
  $("bars").classList.add("waiting");
  const asked = (latest = get("counts", query));
  const { columns, by, rows, table, status } = await asked;
  if (asked !== latest) return;
  $("count-by").replaceChildren(new Option("the whole pile", ""), ...columns.map((name) => new Option(`by ${name}`, name)));
  $("count-by").value = by ?? "";
  $("count-by").disabled = !columns.length;
  URL.revokeObjectURL($("counts-table").href);
  $("counts-table").href = URL.createObjectURL(new Blob(["\ufeff", table], { type: "text/csv" }));
  draw(rows, by, status);
  $("bars").classList.remove("waiting");
}

export function openCounts() {
  $("bars").replaceChildren();
  $("counting").showModal();
  return load($("count-by").length ? { by: $("count-by").value } : {});
}

$("count-by").onchange = () => load({ by: $("count-by").value });
$("close-counts").onclick = () => $("counting").close();

function draw(rows, by, status) {
  const { untested, skipped, searching, studied, images } = status, isAudited = rows[0]?.at_least != null;
  const numbers = new Map(record.classes.map(([number, name]) => [name, number]));
  const numberOf = (label) => numbers.get(label) ?? NONE_OF_THESE;
  const title = (label) => tagged(numberOf(label), label ?? nameOf(NONE_OF_THESE));
  const groups = by == null ? [rows] : [...Map.groupBy(rows, (row) => row.label).values()];
  const shown = groups.map((group) => group.slice(0, Math.ceil(MOST_BARS / groups.length)));
  say("counts-warning", [
    untested && "The model has not been tested yet, so any image without an answer may be of any class.",
    !untested && skipped && "Skipped images, and those like them, may be of any class.",
    searching.length && "Small classes are still being searched for, and may grow.",
    studied < images && `These are from a random sample of ${figure(studied)} images. Finish sorts them all, which may narrow the intervals.`,
    shown.flat().length < rows.length && "Only the first parts are drawn. The table has them all.",
  ].filter(Boolean).join(" "));
  $("bars").classList.toggle("audited", isAudited);
  $("bars").replaceChildren(
    line("headings", [], "", "Images", "95% interval", "Certified"),
    ...shown.flatMap((group) => {
      const scale = Math.max(1, ...group.map((row) => row.high));
      const bars = group.map((row) => line(
        "",
        by == null ? title(row.label) : [element("span", "name", row.part || `No ${by}`)],
        bar(row, numberOf(row.label), scale),
        element("b", "", figure(row.count)),
        `${figure(row.low)} to ${figure(row.high)}`,
        isAudited ? `${figure(row.at_least)} to ${figure(row.at_most)}` : "",
      ));
      return by == null ? bars : [element("h3", "", ...title(group[0].label)), ...bars];
    }),
  );
}

function line(className, name, drawing, ...figures) {
  const cells = figures.map((one) => element("span", "number", one));
  return element("div", `count ${className}`, element("span", "part", ...name), drawing || element("span", ""), ...cells);
}

function bar(row, number, scale) {
  const made = coloured("interval", number);
  for (const key of ["count", "low", "high"]) made.style.setProperty(`--${key}`, `${100 * row[key] / scale}%`);
  return made;
}
