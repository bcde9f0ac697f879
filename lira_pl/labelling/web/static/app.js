// The labelling loop: rounds, answers, browsing, the audit, and the keys.

import { askName, chooseClass, offerFinishing } from "./dialogs.js";
import { $, NONE_OF_THESE, SKIPPED, counted, nameOf, toast } from "./elements.js";
import {
  grid, hasLoaded, isOpen, move, moveTo, redraw, select, showCards, shownAnswer, targets, toggleLarge, toggleSelected,
} from "./grid.js";
import { get, post } from "./server.js";
import { showClasses, showEstimate } from "./sidebar.js";

const POLL_MILLISECONDS = 300;
const pause = () => new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));

let overview; // The server's latest estimate, tallies and confused pairs.
let browsing = null; // The class, or pair of classes, that is shown in place of a round.
let loading = false; // While set, keys are ignored, so that none answers for an unseen image.

async function start() {
  let progress;
  while (!(progress = await get("progress")).ready) {
    $("stage").textContent = progress.stage + (progress.total ? `: ${progress.done} of ${progress.total}` : "");
    if (progress.total) $("progress").value = progress.done / progress.total;
    else $("progress").removeAttribute("value");
    await pause();
  }
  offerFinishing(progress);
  await nextRound();
  $("starting").hidden = true;
  $("app").hidden = false;
}

async function load(fetching) {
  loading = true;
  $("grid").classList.add("waiting");
  try {
    await fetching();
  } finally {
    loading = false;
    $("grid").classList.remove("waiting");
  }
}

const nextRound = () => load(async () => {
  const round = await post("round");
  browsing = null;
  showOverview(round.overview);
  showCards(round.cards);
  if (!overview.fresh) refresh();
});

const browse = (name, other = null, kept = 0) => load(async () => {
  const page = await post("browse", { name, other, more_than: kept });
  browsing = { name, other, images: page.images, hasMore: page.images > page.cards.length };
  showOverview(page.overview);
  showCards(page.cards, kept);
});

// The model refits in the background. Answers go on meanwhile.
async function refresh() {
  do showOverview(await get("overview"));
  while (!overview.fresh);
}

function showOverview(latest) {
  overview = latest;
  const { status } = overview, { certificate } = status;
  showEstimate(overview);
  showChange(overview);
  $("verdict").hidden = !(certificate || status.reached || status.low >= status.target);
  $("verdict").classList.toggle("reached", status.reached);
  $("verdict").textContent = overview.verdict + (status.reached && !certificate ? " Finish, or certify it with an audit." : "");
  $("finish").classList.toggle("primary", status.reached);
  $("audit").textContent = certificate ? "End the audit" : "Audit";
  const [title, subtitle] = heading();
  $("title").textContent = title;
  $("subtitle").textContent = subtitle;
  $("grid").classList.toggle("browsing", !!browsing);
  $("back").hidden = !browsing;
  $("confirm").hidden = !!browsing;
  $("confirm").firstChild.textContent = certificate ? "Next" : "Confirm the round";
  $("rename").hidden = $("merge").hidden = !browsing || browsing.other != null || browsing.name === NONE_OF_THESE;
  $("more").hidden = !browsing?.hasMore;
}

function heading() {
  if (browsing) {
    const names = [browsing.name, browsing.other].filter((name) => name != null).map(nameOf);
    return [names.join(" ↔ "), `${counted(browsing.images, "image")}, the least sure first. Correct any that are wrong.`];
  }
  if (!overview.left) return ["Nothing is left to ask", "Every image has an answer."];
  if (overview.status.certificate) return ["Audit", "These images are drawn at random. Answer each one: a skip counts as an error."];
  return ["The images most worth labelling", "Correct the wrong guesses, then confirm the rest."];
}

// What every change answers with at once, ahead of the refit.
function showChange({ classes, can_undo }) {
  grid.classes = classes;
  $("undo").disabled = !can_undo;
  showClasses(overview, classes, browse);
}

async function save(cards, answerOf, send) {
  const answers = cards.map((card) => ({ id: card.id, answer: (card.sent = answerOf(card)) }));
  redraw();
  try {
    const change = await send(answers);
    showChange(change);
    cards.forEach((card, at) => Object.assign(card, change.cards[at]));
  } finally {
    cards.forEach((card, at) => { if (card.sent === answers[at].answer) card.sent = null; });
    redraw();
  }
}

async function answer(given) {
  const cards = targets();
  if (!cards.length) return;
  const saving = save(cards, () => given, (answers) => post("answers", { answers, unprompted: !!browsing }));
  if (grid.selected.size) select([]);
  else move(1, 0);
  await saving;
  if (browsing) await refresh();
}

async function confirmRound() {
  const open = grid.cards.filter(isOpen);
  const blocked = open.find((card) => shownAnswer(card) == null || !hasLoaded(card));
  if (blocked) {
    moveTo(grid.cards.indexOf(blocked));
    return toast(hasLoaded(blocked)
      ? "An audit needs your own answer for each image."
      : "This image has not loaded. Wait for it, or skip it.");
  }
  if (open.length) await load(() => save(open, shownAnswer, (answers) => post("confirm", { answers })));
  await nextRound();
}

async function undo() {
  const change = await post("undo");
  showChange(change);
  if (!change.cards.length) return nextRound(); // A change to the classes was taken back.
  const places = change.cards.map(({ id }) => grid.cards.findIndex((card) => card.id === id));
  if (places.includes(-1)) {
    showCards(change.cards);
  } else {
    places.forEach((place, at) => Object.assign(grid.cards[place], change.cards[at]));
    moveTo(places[0]);
  }
  await refresh();
}

async function toggleAudit() {
  const [path, question] = overview.status.certificate
    ? ["end-audit", "End the audit and give up its certificate? To keep it, cancel and press Finish."]
    : ["audit", "Start an audit? It freezes the guesses, and asks about random images, often a hundred or more. "
      + "Each audit takes longer than the last, so start it once the target is reached."];
  if (!window.confirm(question)) return;
  await post(path);
  await nextRound();
}

const actions = {
  "search-button": () => chooseClass({ title: "Answer with a class", classes: grid.classes, allowNew: true }, answer),
  none: () => answer(NONE_OF_THESE),
  skip: () => answer(SKIPPED),
  select: toggleSelected,
  enlarge: toggleLarge,
  undo,
  "help-button": () => $("help").showModal(),
  confirm: () => browsing || confirmRound(),
  back: nextRound,
  more: () => browse(browsing.name, browsing.other, grid.cards.length),
  audit: toggleAudit,
  "add-class": () => askName("Name the new class", "", (name) => post("add-class", { name }).then(showChange).then(refresh)),
  rename: () => askName("Rename the class", browsing.name, async (to) =>
    browse((await post("rename", { name: browsing.name, to })).name)),
  merge: () => chooseClass({ title: `Merge ${browsing.name} into`, classes: grid.classes, except: browsing.name }, async (to) =>
    browse((await post("merge", { name: browsing.name, to })).name)),
};

const keys = {
  "/": actions["search-button"],
  "?": actions["help-button"],
  " ": actions.select,
  enter: actions.confirm,
  n: actions.none,
  s: actions.skip,
  v: actions.enlarge,
  z: undo,
  a: () => select(grid.selected.size === grid.cards.length ? [] : grid.cards),
  w: () => { $("why").hidden = !$("why").hidden; },
  escape: () => ($("large").open ? toggleLarge() : grid.selected.size ? select([]) : browsing && nextRound()),
  arrowleft: () => move(-1, 0),
  arrowright: () => move(1, 0),
  arrowup: () => move(0, -1),
  arrowdown: () => move(0, 1),
};
[..."1234567890"].forEach((digit, place) => {
  keys[digit] = () => place < grid.classes.length && answer(grid.classes[place]);
});

for (const [id, action] of Object.entries(actions)) $(id).onclick = () => loading || action();

// A button that was clicked must not keep the focus, or Enter would press it again.
document.addEventListener("mousedown", (event) => event.target.closest("#app button") && event.preventDefault());

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  // The focus may have left an open dialog, and this very key may have closed the one that had it.
  const isCovered = document.querySelector("dialog[open]:not(#large)") || event.target.closest("dialog:not(#large)");
  const isPressing = event.target.closest("button") && (key === "enter" || key === " ");
  const isUndo = key === "z" && !event.shiftKey; // With Shift, a person expects to redo.
  const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && !isUndo);
  if (!Object.hasOwn(keys, key) || $("app").hidden || isCovered || isPressing || isBrowsers) return;
  event.preventDefault();
  if (!loading && (!event.repeat || key.startsWith("arrow"))) keys[key]();
});

window.addEventListener("beforeunload", (event) => {
  if (grid.cards.some((card) => card.sent != null)) event.preventDefault(); // It is still being saved.
});

window.addEventListener("unhandledrejection", ({ reason }) => {
  $("stage").textContent = reason.message;
  toast(reason.message);
});

start();
