// Building the page's parts. Names only ever become text nodes, never markup.

const TOAST_MILLISECONDS = 8000;

export const $ = (id) => document.getElementById(id);
export const percent = (share, digits = 0) => (share == null ? "" : `${(100 * share).toFixed(digits)}%`);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter((child) => child != null));
  return made;
}

export function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { onclick });
}

export function picture(card) {
  return Object.assign(element("img", ""), { loading: "lazy", src: `image/${card.id}`, alt: card.name, draggable: false });
}

export function coloured(className, number) {
  const made = element("span", className), goldenAngle = 137.5; // Keeps neighbouring hues far apart.
  made.style.setProperty("--colour", number >= 0 ? `oklch(0.66 0.15 ${(255 + goldenAngle * number) % 360})` : "#8a93a3");
  return made;
}

export function tagged(number, name) {
  return [coloured("dot", number), Object.assign(element("span", "name", name), { title: name })];
}

// Shows a line of text, or hides it if there is none.
export function say(id, text) {
  $(id).hidden = !text;
  $(id).textContent = text || "";
}

let toastTimer;

export function toast(message, className = "") {
  Object.assign($("toast"), { textContent: message, className });
  $("toast").togglePopover(false); // To show it anew puts it above any dialog.
  $("toast").showPopover();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("toast").hidePopover(), TOAST_MILLISECONDS);
}

export function agree(question) {
  $("question").querySelector("p").textContent = question;
  $("question").returnValue = "";
  $("question").showModal();
  return new Promise((resolve) => { $("question").onclose = () => resolve($("question").returnValue === "yes"); });
}
