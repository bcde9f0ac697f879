// The grid of images, with its cursor and selection, the large view and "Why?".

import { $, colourOf, element, nameOf, percent, picture, tagged } from "./elements.js";
import { get } from "./server.js";

export const grid = { cards: [], cursor: 0, selected: new Set(), classes: [] };

// What Enter would save. An audit shows no guess, since that would sway the answer.
export const shownAnswer = (card) => card.sent ?? card.answer ?? card.guess;
export const isOpen = (card) => card.sent == null && (card.answer == null || card.doubted);
export const hasLoaded = (card) => $("grid").children[grid.cards.indexOf(card)].firstChild.naturalWidth > 0;

export function showCards(cards, cursor = 0) {
  Object.assign(grid, { cards, selected: new Set() });
  $("grid").replaceChildren(...cards.map((card, place) => {
    const figure = element("figure", "card", picture(card), element("figcaption", ""), element("span", ""));
    figure.role = "option";
    figure.title = card.name;
    figure.onclick = (event) => click(place, event);
    figure.ondblclick = toggleLarge;
    return figure;
  }));
  moveTo(cursor);
}

export function redraw() {
  grid.cards.forEach((card, place) => {
    const figure = $("grid").children[place], [, caption, badge] = figure.children;
    const answer = shownAnswer(card), isGuess = card.sent == null && card.answer == null;
    figure.classList.toggle("current", place === grid.cursor);
    figure.ariaSelected = grid.selected.has(card);
    caption.replaceChildren(
      ...(answer == null ? [element("span", "faint", "Which class?")] : tagged(answer, grid.classes)),
      element("span", "faint", isGuess && answer != null ? percent(card.confidence) : ""),
    );
    badge.className = card.doubted ? "badge doubted" : "badge";
    badge.hidden = isGuess;
    badge.textContent = card.sent != null ? "Saving…" : card.doubted ? `Or ${nameOf(card.guess)}?` : "✓ Saved";
  });
  const card = grid.cards[grid.cursor];
  if (!card) return $("large").close();
  if ($("large").open) {
    $("large").querySelector("img").src = `image/${card.id}?large`;
    $("large").querySelector("p").textContent = `${nameOf(shownAnswer(card)) ?? "Which class?"} · ${card.name}`;
  }
}

export function moveTo(place) {
  grid.cursor = Math.max(0, Math.min(grid.cards.length - 1, place));
  redraw();
  $("grid").children[grid.cursor]?.scrollIntoView({ block: "nearest" });
  explain(grid.cards[grid.cursor]);
}

export function move(across, down) {
  const columns = getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;
  moveTo(grid.cursor + across + down * columns);
}

// The images that the next answer is for.
export function targets() {
  return grid.selected.size ? [...grid.selected] : grid.cards.slice(grid.cursor, grid.cursor + 1);
}

export function toggleSelected() {
  const card = grid.cards[grid.cursor];
  if (card && !grid.selected.delete(card)) grid.selected.add(card);
  redraw();
}

export function select(cards) {
  grid.selected = new Set(cards);
  redraw();
}

export function toggleLarge() {
  if ($("large").open) return $("large").close();
  $("large").showModal();
  redraw();
}

function click(place, { shiftKey, ctrlKey, metaKey }) {
  const [from, to] = [grid.cursor, place].sort((a, b) => a - b);
  moveTo(place);
  if (ctrlKey || metaKey) toggleSelected();
  else select(shiftKey ? [...grid.selected, ...grid.cards.slice(from, to + 1)] : []);
}

async function explain(card) {
  if (card?.guess == null) return $("why").replaceChildren();
  const { likeliest, nearest } = await get("why", { id: card.id }).catch((error) => {
    $("why").replaceChildren(); // What it shows is about another image.
    throw error;
  });
  if (card !== grid.cards[grid.cursor]) return;
  const chances = likeliest.map(([name, chance]) => {
    const bar = element("span", "bar");
    bar.style.setProperty("--colour", colourOf(name, grid.classes));
    bar.style.setProperty("--share", percent(chance));
    return element("div", "likely", element("span", "clip", nameOf(name)), element("span", "faint", percent(chance)), bar);
  });
  const examples = nearest.map((other) =>
    element("figure", "", picture(other), element("figcaption", "", ...tagged(other.answer, grid.classes))));
  const none = element("p", "faint", "Nothing is labelled yet, so the guess comes from the class names.");
  $("why").replaceChildren(
    element("div", "", element("h2", "", "Why? The likeliest classes"), ...chances),
    element("div", "", element("h2", "", "The nearest labelled images"), examples.length ? element("div", "nearest", ...examples) : none),
  );
}
