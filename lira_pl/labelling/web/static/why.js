// The "Why?" panel: the likeliest classes of the image at the cursor, and its labelled neighbours.

import { $, coloured, element, percent, picture, tagged } from "./elements.js";
import { SKIPPED, current, nameOf, record } from "./record.js";
import { get } from "./server.js";

let shown = {};

export async function explain(card) {
  if (card === shown.card && record.version === shown.version) return;
  if (card !== shown.card || card?.guess == null) $("reasons").replaceChildren();
  const asked = shown = { card, version: record.version };
  $("why").classList.toggle("empty", card?.guess == null);
  if (card?.guess == null) return;
  const { likeliest, nearest } = await get("why", { id: card.id });
  if (asked !== shown) return;
  const standing = likeliest.filter(([number]) => current(number) === number);
  const isAnswered = card.answer != null && card.answer !== SKIPPED;
  const examples = nearest.map((other) =>
    element("figure", "", picture(other), element("figcaption", "", ...tagged(other.answer, nameOf(other.answer)))));
  const none = element("p", "faint", "Nothing is labelled yet.");
  $("reasons").replaceChildren(
    element("div", "", element("h2", "", isAnswered ? "Your answer decides. Without it:" : "Why? The likeliest classes"), ...standing.map(chance)),
    element("div", "", element("h2", "", "The nearest labelled images"), examples.length ? element("div", "nearest", ...examples) : none),
  );
}

// There is no share until the estimate has been tested.
function chance([number, share]) {
  const bar = coloured("bar", number);
  bar.style.setProperty("--share", percent(share));
  return element("div", "likely", element("span", "name", nameOf(number)), element("span", "faint", percent(share)), bar);
}
