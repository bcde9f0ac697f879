// Building the page's parts. Names only ever become text nodes, never markup.

export const NONE_OF_THESE = -1, SKIPPED = -2; // Any other answer is a class's name.

export const $ = (id) => document.getElementById(id);
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const nameOf = (answer) =>
  answer === NONE_OF_THESE ? "None of these" : answer === SKIPPED ? "Skipped" : answer;

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter((child) => child != null));
  return made;
}

export function picture(card) {
  return Object.assign(element("img", ""), { src: `image/${card.id}`, alt: card.name, draggable: false });
}

export function colourOf(answer, classes) {
  const place = classes.indexOf(answer);
  const goldenAngle = 137.5; // Keeps neighbouring hues far apart, for any number of classes.
  return place < 0 ? "#8a93a3" : `oklch(0.66 0.15 ${(255 + goldenAngle * place) % 360})`;
}

export function tagged(answer, classes) {
  const dot = element("span", "dot");
  dot.style.setProperty("--colour", colourOf(answer, classes));
  return [dot, Object.assign(element("span", "clip", nameOf(answer)), { title: nameOf(answer) })];
}

export function row(onclick, ...children) {
  return Object.assign(element("button", "row", ...children), { onclick });
}

let toastTimer;

export function toast(message) {
  $("toast").textContent = message;
  $("toast").showPopover();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("toast").hidePopover(), 8000);
}
