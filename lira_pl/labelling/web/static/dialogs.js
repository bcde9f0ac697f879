// Choosing a class, naming one, and finishing.

import { $, element, row, tagged } from "./elements.js";
import { post } from "./server.js";

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("mousedown", ({ clientX, clientY }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (clientX < left || clientX > right || clientY < top || clientY > bottom) dialog.close();
  });
}

// Calls `chosen` with a class's name. Where `allowNew` is set, that may be a name that was typed.
export function chooseClass({ title, classes, except, allowNew }, chosen) {
  let current = 0;
  const pick = (name) => () => { $("chooser").close(); chosen(name); };
  const highlight = (place) => {
    const rows = [...$("matches").children];
    current = Math.max(0, Math.min(rows.length - 1, place));
    rows.forEach((one, at) => one.classList.toggle("current", at === current));
    rows[current]?.scrollIntoView({ block: "nearest" });
  };
  const search = () => {
    const typed = $("search").value.trim(), wanted = typed.toLowerCase();
    const rank = (name) => (name.toLowerCase() === wanted ? -1 : name.toLowerCase().indexOf(wanted));
    const found = classes
      .filter((name) => name !== except && name.toLowerCase().includes(wanted))
      .sort((a, b) => rank(a) - rank(b));
    const rows = found.map((name) => row(pick(name), ...tagged(name, classes)));
    if (allowNew && typed && !found.some((name) => rank(name) < 0)) {
      rows.push(row(pick(typed), element("span", "clip", `New class: ${typed}`)));
    }
    $("matches").replaceChildren(...rows);
    highlight(0);
  };
  $("chooser-title").textContent = title;
  $("search").value = "";
  $("search").oninput = search;
  $("search").onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") highlight(current + 1);
    else if (event.key === "ArrowUp") highlight(current - 1);
    else if (event.key === "Enter") $("matches").children[current]?.click();
    else return;
    event.preventDefault();
  };
  search();
  $("chooser").showModal();
}

export function askName(title, name, named) {
  $("naming-title").textContent = title;
  $("name").value = name;
  $("name").form.onsubmit = () => named($("name").value);
  $("naming").showModal();
  $("name").select();
}

export function offerFinishing({ sort_into, copy }) {
  $("sort-into").value = sort_into;
  $("copy").checked = copy;
  $("finish").onclick = () => {
    $("written").textContent = $("downloads").textContent = "";
    $("finishing").showModal();
  };
  $("close").onclick = () => $("finishing").close();
  $("write").onclick = async () => {
    $("write").disabled = true;
    $("written").textContent = "Writing…";
    try {
      const written = await post("finish", { sort_into: $("sort-into").value, copy: $("copy").checked });
      $("written").textContent = written.summary;
      $("downloads").replaceChildren(...written.files.map((name) =>
        Object.assign(element("a", "", name), { href: `download/${name}`, download: name })));
    } catch (error) {
      $("written").textContent = error.message;
    }
    $("write").disabled = false;
    $("close").focus();
  };
}
