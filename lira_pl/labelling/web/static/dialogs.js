// Choosing a class, and naming one.

import { $, button, element, picture, tagged } from "./elements.js";
import { nameOf } from "./record.js";

const MOST_PICTURES = 9;

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("mousedown", ({ clientX, clientY, detail }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    const isOutside = clientX < left || clientX > right || clientY < top || clientY > bottom;
    if (isOutside && detail < 2) dialog.close(); // Not by the double click that opened it.
  });
}

const words = (text) => text.normalize("NFKC").toLowerCase().split(/[\s_]+/).filter(Boolean);

// Calls `chosen` with one of `numbers`. For `cards`, it may also be a new name that was typed.
export function chooseClass({ title, numbers, cards = [] }, chosen) {
  let place;
  const pick = (answer) => () => { $("chooser").close(); chosen(answer); };
  const highlight = (wanted) => {
    const rows = [...$("matches").children];
    place = Math.max(-1, Math.min(rows.length - 1, wanted));
    rows.forEach((one, at) => one.classList.toggle("current", at === place));
    rows[place]?.scrollIntoView({ block: "nearest" });
  };
  const search = () => {
    const typed = $("search").value.trim(), wanted = words(typed);
    const rank = (number) => {
      const name = words(nameOf(number) ?? "");
      if (name.join(" ") === wanted.join(" ")) return nameOf(number) === typed ? 0 : 1;
      if (wanted.every((word) => name.some((one) => one.startsWith(word)))) return 2;
      return wanted.every((word) => name.join("").includes(word)) ? 3 : Infinity;
    };
    const found = numbers.filter((number) => nameOf(number) && rank(number) < Infinity).sort((a, b) => rank(a) - rank(b));
    const rows = found.map((number) => button("row", pick(number), ...tagged(number, nameOf(number))));
    if (cards.length && typed && !found.some((number) => rank(number) < 2)) {
      rows.push(button("row", pick(typed), element("span", "name", `New class: ${typed}`)));
    }
    $("matches").replaceChildren(...rows);
    highlight(typed ? 0 : -1);
  };
  $("chooser-title").textContent = title;
  $("chosen-for").replaceChildren(...cards.slice(0, MOST_PICTURES).map(picture));
  Object.assign($("search"), { value: "", placeholder: cards.length ? "Type a class, or a new name" : "" });
  $("search").oninput = search;
  $("search").onkeydown = (event) => {
    if (event.isComposing || !$("chooser").open) return; // It keeps the focus a moment longer.
    if (event.key === "ArrowDown") highlight(place + 1);
    else if (event.key === "ArrowUp") highlight(place - 1);
    else if (event.key === "Enter") $("matches").children[place]?.click();
    else return;
    event.preventDefault();
  };
  search();
  $("chooser").showModal();
}

export function askName(title, name, named) {
  $("naming-title").textContent = title;
  $("name").value = name;
  $("name").form.onsubmit = () => { named($("name").value); };
  $("naming").showModal();
  $("name").select();
}
