// The images, with the cursor and the selection, and which of them the person can have seen.

import { $, button, element, percent, picture, tagged } from "./elements.js";
import { current, nameOf, record, view } from "./record.js";
import { explain } from "./why.js";

const GLANCE_MILLISECONDS = 800; // An Enter that comes sooner was meant for what was there before.

// What Enter would save. An audit shows no guess, since that would sway the answer.
export const shownAnswer = (card) => card.sent ?? card.moved ?? card.answer ?? current(card.guess);
export const isOpen = (card) => card.sent == null && (card.answer == null || card.moved != null || (card.doubted && card.asked));
export const hasChanged = (card) => isGuess(card) && current(card.first) != null && current(card.first) !== current(card.guess);
export const hasLoaded = ({ image }) => image.complete && image.naturalWidth > 0;
const isGuess = (card) => (card.sent ?? card.moved ?? card.answer) == null;

// A notebook may have scrolled a part of the page's frame out of sight.
const WHOLE = 0.95, cutOff = new WeakSet();
const frameWatcher = new IntersectionObserver((changes) => {
  for (const { target, intersectionRatio } of changes) cutOff[intersectionRatio < WHOLE ? "add" : "delete"](target);
  disturb();
}, { threshold: WHOLE });

export function isOnScreen({ figure }) {
  if (cutOff.has(figure)) return false;
  const inner = figure.getBoundingClientRect(), outer = $("scroller").getBoundingClientRect();
  return inner.height > 0 && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
}

let stillSince = 0;
export const disturb = () => { stillSince = performance.now(); };
export const hasBeenStill = () => performance.now() - stillSince >= GLANCE_MILLISECONDS;
$("scroller").addEventListener("scroll", disturb);
// A dialog's own `close` event may come after the next key.
new MutationObserver(disturb).observe(document.body, { subtree: true, attributeFilter: ["open"] });

export function showCards(cards, browsed) {
  Object.assign(view, { cards: [], selected: new Set(), cursor: 0, browsed });
  frameWatcher.disconnect();
  $("grid").replaceChildren();
  $("scroller").scrollTop = 0;
  addCards(cards);
}

export function addCards(cards) {
  for (const card of cards) {
    const place = view.cards.push(card) - 1, image = picture(card);
    const tick = button("tick", (event) => { event.stopPropagation(); moveTo(place); toggleSelected(); }, "✓");
    const figure = element("figure", "card", image, element("figcaption", ""), element("span", ""), tick);
    Object.assign(tick, { ariaLabel: "Select", tabIndex: -1 });
    Object.assign(figure, { role: "option", title: card.name, onclick: (event) => click(place, event) });
    Object.assign(image, { ondblclick: toggleLarge, onload: () => isOnScreen(card) && disturb() });
    Object.assign(card, { figure, image, first: card.guess, asked: card.doubted });
    $("grid").append(figure);
    if (window !== window.top) frameWatcher.observe(figure);
  }
  disturb();
}

export function drawGrid() {
  const shown = view.cards[view.cursor];
  view.large &&= !!shown;
  $("app").classList.toggle("large", view.large);
  $("grid").classList.toggle("browsing", !!view.browsed);
  view.cards.forEach(drawCard);
  if (view.large && !shown.image.src.endsWith("?large")) shown.image.src += "?large";
  explain(shown);
}

function drawCard(card) {
  const [, caption, badge] = card.figure.children, answer = shownAnswer(card);
  card.figure.classList.toggle("current", card === view.cards[view.cursor]);
  card.figure.ariaSelected = view.selected.has(card);
  caption.replaceChildren(
    ...(answer == null ? [element("span", "faint", "Which class?")] : tagged(answer, nameOf(answer))),
    element("span", "faint share", isGuess(card) && answer != null && !record.status.untested ? percent(card.confidence) : ""),
    element("span", "faint file", card.name),
  );
  const [text, kind] = badgeOf(card);
  Object.assign(badge, { textContent: text, className: `badge ${kind}`, hidden: !text });
}

function badgeOf(card) {
  if (card.sent != null) return ["Saving…", "plain"];
  if (card.moved != null) return ["You moved it here", "warning"];
  if (card.doubted && current(card.guess) === card.answer) return ["Is this right?", "warning"];
  if (card.doubted && current(card.guess) != null) return [`Or ${nameOf(current(card.guess))}?`, "warning"];
  if (card.answer != null) return ["✓ Saved", "saved"];
  if (hasChanged(card)) return [`Was ${nameOf(current(card.first))}`, "warning"];
  return [card.unsure ? "Unsure" : "", "plain"];
}

export function moveTo(place, block = "nearest") {
  view.cursor = Math.max(0, Math.min(view.cards.length - 1, place));
  if (view.large) disturb();
  drawGrid();
  view.cards[view.cursor]?.figure.scrollIntoView({ block });
}

export function move(across, down) {
  const columns = getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;
  moveTo(view.cursor + across + down * columns);
}

// The images that the next answer is for.
export function targets() {
  return view.selected.size ? [...view.selected] : view.cards.slice(view.cursor, view.cursor + 1);
}

// The large view has no selection, since it would be hidden.
export function select(cards) {
  view.selected = new Set(view.large ? [] : cards);
  drawGrid();
}

export function toggleSelected() {
  const card = view.cards[view.cursor];
  if (card) select(view.selected.delete(card) ? view.selected : [...view.selected, card]);
}

export function toggleLarge() {
  view.large = !view.large;
  view.selected.clear();
  moveTo(view.cursor);
  disturb();
}

function click(place, { shiftKey, ctrlKey, metaKey }) {
  const [from, to] = [view.cursor, place].sort((a, b) => a - b);
  moveTo(place);
  if (ctrlKey || metaKey) toggleSelected();
  else select(shiftKey ? [...view.selected, ...view.cards.slice(from, to + 1)] : []);
}
