// This tab's copy of the record, and the images that it shows. Only the server's replies change it.

import { $, agree, toast } from "./elements.js";
import { post } from "./server.js";

export const NONE_OF_THESE = -1, SKIPPED = -2, UNSURE = -3; // Any other number is a class.
const NAMES = new Map([[NONE_OF_THESE, "None of these"], [SKIPPED, "Skipped"], [UNSURE, "Unsure"]]);

export const record = { revision: 0 };

// A round, or else what is browsed: a `part` of the pile, perhaps with an `other`, the hits
// of some `words` or of what is `like` an image, or the `moves`.
export const view = { cards: [], cursor: 0, selected: new Set(), large: false, browsed: null };

export const nameOf = (answer) => (typeof answer === "string" ? answer : record.names.get(answer));
export const classNumbers = () => record.classes.map(([number]) => number);

// A class may have been merged, or taken back, since the model was fitted.
export function current(number) {
  const now = record.merged[number] ?? number;
  return record.names.has(now) ? now : null;
}

// A reload keeps the tab's name, and so its undo. A duplicated tab finds none to copy.
let id = crypto.getRandomValues(new Uint32Array(4)).join("-"); // Plain http has no randomUUID.
try {
  id = sessionStorage.getItem("tab") ?? id;
  sessionStorage.removeItem("tab");
  window.addEventListener("pagehide", () => sessionStorage.setItem("tab", id));
} catch {} // A browser may deny storage to a notebook's frame.

let lastRequest = Promise.resolve();
export const idle = () => lastRequest;

// Requests go one after another, so that the journal has them in the order of the keys. Each names
// the revision that was on the screen at its key. `then` runs before the screen is redrawn.
export function send(path, content = {}, then = () => {}) {
  const { revision } = record;
  const sending = lastRequest.then(async () => {
    const tab = { id, revision, shown: view.cards.map((card) => card.id), browsing: !!view.browsed };
    let reply;
    while ((reply = await post(path, { ...content, tab })).question) {
      if (!await agree(reply.question)) return false;
      tab.agreed = reply.question;
    }
    take(reply);
    then(reply);
    document.dispatchEvent(new Event("record"));
    return true;
  });
  lastRequest = sending.catch(() => {});
  return sending;
}

function take({ cards, notice, ...overview }) {
  Object.assign(record, overview, { names: new Map([...NAMES, ...overview.classes]) });
  view.cards.forEach((card, place) => {
    const now = cards[place];
    // A round's guesses are questions, which hold still while the person checks them.
    const holdsStill = !view.browsed && !$("finishing").open && now.guess != null && current(card.guess) != null;
    Object.assign(card, now, holdsStill && { guess: card.guess, confidence: card.confidence });
  });
  if (notice) toast(notice);
}
