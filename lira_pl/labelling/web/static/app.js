// What the buttons and keys do: rounds, answers, browsing and the audit.

import { openCounts } from "./counts.js";
import { askName, chooseClass } from "./dialogs.js";
import { $, counted, toast } from "./elements.js";
import { drawFinish, isFinishing, openFinish } from "./finish.js";
import {
  addCards, disturb, drawGrid, hasBeenStill, hasChanged, hasLoaded, isOnScreen, isOpen, move, moveTo, select,
  showCards, shownAnswer, targets, toggleLarge, toggleSelected,
} from "./grid.js";
import { drawHeader } from "./header.js";
import { NONE_OF_THESE, SKIPPED, classNumbers, current, idle, nameOf, record, send, view } from "./record.js";
import { Disconnection, get } from "./server.js";
import { CLASS_KEYS, drawSidebar } from "./sidebar.js";

const POLL_MILLISECONDS = 400;
const pause = () => new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));

let loading = 0; // Meanwhile keys are ignored, so that none answers for an unseen image.
let reversing = null; // An undo or redo that is under way. Keys wait for it, since it moves the cursor.
let hasShownSkips = false;

async function start() {
  let progress;
  while (!(progress = await get("progress")).ready) {
    drawProgress($("stage"), $("progress"), progress.stage, progress.done, progress.total);
    await pause();
  }
  await nextRound();
  $("starting").hidden = true;
  $("app").hidden = false;
  window.addEventListener("focus", () => send("moves")); // The person may have been in the sorted folder.
  for (const task of [follow, followReading]) repeat(task);
}

async function repeat(task) {
  for (;;) await pause().then(task).catch(report);
}

function drawProgress(text, bar, stage, done, total) {
  text.textContent = stage + (total ? `: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}` : "");
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}

// A large pile is read while the person answers, or while an audit or Finish waits for it.
async function followReading() {
  const { reading } = record.status.studied < record.status.images ? await get("progress") : {};
  for (const line of [$("reading"), $("finish-reading")]) {
    line.hidden = !reading;
    if (reading) drawProgress(...line.children, ...reading);
  }
}

// Another tab, a refit or Finish may have changed what is to be shown. Within a round, the model is
// refitted only at its end.
async function follow() {
  const version = await get("version"), refit = !record.fresh && (!!view.browsed || $("finishing").open);
  $("lost").close();
  if (version !== record.version || refit) await send("screen", { refit });
  if (loading || reversing) return;
  const { part, other } = view.browsed ?? {};
  const hasLostItsClass = [part, other].some((number) => number != null && current(number) !== number);
  if (hasLostItsClass || (!view.browsed && view.isAudit !== !!record.status.certificate)) await reload();
}

function report(error) {
  $("stage").textContent = error.message;
  if (!(error instanceof Disconnection)) return toast(error.message, "failure");
  $("lost").textContent = error.message;
  if (!$("lost").open) $("lost").showModal();
}

document.addEventListener("record", () => {
  drawSidebar((part, other) => act(() => browse(part, other)));
  drawHeader();
  drawGrid();
  drawFinish();
  $("updating").hidden = !isFinishing() && (record.fresh || !view.browsed);
});

let working = 0;

// Says so, if the work takes a while.
async function work(promise) {
  $("working").hidden = !++working;
  return promise.finally(() => { $("working").hidden = !--working; });
}

async function load(task) {
  $("grid").classList.toggle("waiting", ++loading > 0);
  return work(task()).finally(() => $("grid").classList.toggle("waiting", --loading > 0));
}

async function act(action) {
  while (reversing) if (!await reversing) return;
  if (!loading) await action();
}

const nextRound = () => load(async () => {
  await send("round", {}, ({ found }) => {
    showCards(found, null);
    view.isAudit = !!record.status.certificate;
  });
  if (record.status.blocked_by_skips && !hasShownSkips) await browse(SKIPPED);
  hasShownSkips = record.status.blocked_by_skips;
});

const list = (path, asked, browsed) => load(() =>
  send(path, { ...asked, more: false }, ({ found, has_more }) => showCards(found, { ...browsed, path, asked, has_more })));
const browse = (part, other = null) => list("browse", { number: part, other }, { part, other });
const findLike = (card = view.cards[view.cursor]) => card && list("search", { query: card.id }, { like: card.name });

$("finder").onsubmit = (event) => {
  const words = $("query").value;
  event.preventDefault();
  $("query").blur();
  act(() => list("search", { query: words }, { words }));
};

const showMore = () => load(async () => {
  const { browsed, cards: { length } } = view;
  await send(browsed.path, { ...browsed.asked, more: true }, ({ found, has_more }) => {
    addCards(found);
    browsed.has_more = has_more;
  });
  moveTo(length, "start");
});

function reload() {
  const part = current(view.browsed?.part), other = current(view.browsed?.other);
  return part == null ? nextRound() : browse(part, other === part ? null : other);
}

async function save(cards, answerOf) {
  const answers = Object.fromEntries(cards.map((card) => [card.id, (card.sent = answerOf(card))]));
  const settle = () => cards.forEach((card) => { if (card.sent === answers[card.id]) card.sent = null; });
  drawGrid();
  await work(send("answers", { answers }, settle)).catch((error) => {
    settle();
    drawGrid();
    throw error;
  });
}

function answer(given, cards = targets()) {
  if (!cards.length) return;
  const saving = save(cards, () => given);
  if (view.selected.size) select([]);
  else move(1, 0);
  return saving;
}

// It opens at once, even while the page waits, so that what is typed is never taken for keys.
async function search() {
  const cards = reversing || loading ? null : targets();
  if (cards?.length === 0) return;
  const likely = cards?.length === 1 ? cards[0].likeliest : [];
  const numbers = [...new Set([...likely, ...classNumbers(), NONE_OF_THESE])];
  const title = cards?.length > 1 ? `Answer for ${counted(cards.length, "image")}` : "Answer with a class";
  chooseClass({ title, numbers, cards: cards ?? [] }, (given) => (cards
    ? act(() => answer(given, cards))
    : toast("The images were changing, so nothing was saved. Answer again.")));
}

// Enter saves only what has been on the screen, and then goes on to what is still open.
async function confirmShown() {
  if ($("confirm").hidden) return;
  const shown = view.cards.filter((card) => isOpen(card) && isOnScreen(card));
  const blocked = shown.find((card) => shownAnswer(card) == null || !hasLoaded(card));
  if (blocked) {
    moveTo(view.cards.indexOf(blocked));
    return toast(hasLoaded(blocked) ? "This image needs your own answer." : "This image has not loaded. Wait for it, or skip it.");
  }
  if (shown.length && !hasBeenStill()) {
    disturb();
    return toast("Nothing was confirmed. Look at the guesses first, and then press Enter.");
  }
  const changed = shown.filter(hasChanged), steady = shown.filter((card) => !hasChanged(card));
  await load(() => (steady.length ? save(steady, shownAnswer) : idle()));
  const rest = [...changed, ...view.cards.slice(view.browsed ? view.cards.findIndex(isOnScreen) : 0)].filter(isOpen);
  if (!rest.length) return view.browsed?.has_more ? showMore() : view.browsed ? toast("That was the last of these images.") : nextRound();
  for (const card of changed) card.first = card.guess;
  moveTo(view.cards.indexOf(rest[0]), changed.length ? "nearest" : "start");
  disturb();
  if (changed.length) {
    select(changed.filter(isOpen));
    toast(`The guess for ${counted(changed.length, "selected image")} changed while you looked. Answer, or press Enter again to agree.`);
  }
}

// Keys that were pressed meanwhile count only if its images were already on the screen.
function reverse(kind) {
  let images = null, wereShown = false;
  const reversed = send("reverse", { kind }, ({ found }) => {
    const places = found.map(({ id }) => view.cards.findIndex((card) => card.id === id));
    images = found.length;
    wereShown = images > 0 && !places.includes(-1);
    view.selected.clear();
    if (wereShown) moveTo(places[0]);
    else if (images) showCards(found, view.browsed && { reversed: true });
    disturb();
  }).then(() => images === 0 && reload());
  reversing = work(reversed).catch(report).then(() => {
    reversing = null;
    return wereShown;
  });
}

const change = (path, content) => load(async () => await send(path, content) && reload());
const browsedClass = () => view.browsed.part;

const actions = {
  "none": () => answer(NONE_OF_THESE),
  "skip": () => answer(SKIPPED),
  "select": toggleSelected,
  "enlarge": toggleLarge,
  "shrink": toggleLarge,
  "alike": findLike,
  "previous": () => move(-1, 0),
  "next": () => move(1, 0),
  "why-button": () => { $("why").hidden = !$("why").hidden; },
  "undo": () => reverse("undo"),
  "redo": () => reverse("redo"),
  "help-button": () => $("help").showModal(),
  "confirm": confirmShown,
  "back": nextRound,
  "more": showMore,
  "counts": openCounts,
  "finish": openFinish,
  "show-skips": () => browse(SKIPPED),
  "show-moves": () => load(() => send("moves", {}, ({ found }) => showCards(found, { moves: true }))),
  "audit": () => load(async () => await send(record.status.certificate ? "end-audit" : "audit") && nextRound()),
  "add-class": () => askName("Name the new class", "", (name) => work(send("add", { name }))),
  "rename": (number = browsedClass()) =>
    askName("Rename the class", nameOf(number), (name) => work(send("rename", { number, name }))),
  "merge": (number = browsedClass()) => chooseClass(
    { title: `Merge ${nameOf(number)} into`, numbers: classNumbers().filter((one) => one !== number) },
    (into) => change("merge", { number, into }),
  ),
  "delete": () => change("delete", { number: browsedClass() }),
};

const keys = {
  "?": actions["help-button"],
  " ": actions.select,
  "enter": actions.confirm,
  "n": actions.none,
  "s": actions.skip,
  "m": () => findLike(),
  "v": actions.enlarge,
  "w": actions["why-button"],
  "z": ({ shiftKey }) => reverse(shiftKey ? "redo" : "undo"),
  "a": () => select(view.selected.size === view.cards.length ? [] : view.cards),
  "escape": () => (view.large ? toggleLarge() : view.selected.size ? select([]) : view.browsed && nextRound()),
  "arrowleft": actions.previous,
  "arrowright": actions.next,
  "arrowup": () => move(0, -1),
  "arrowdown": () => move(0, 1),
};

for (const [id, action] of Object.entries(actions)) $(id).onclick = () => act(action);
$("search-button").onclick = search;

// A button that was clicked must not keep the focus, or Enter would press it again.
document.addEventListener("mousedown", (event) => {
  window.focus(); // Or the keys would go on acting on the notebook around the page.
  if (event.target.closest("#app button")) event.preventDefault();
});

// The second click of a double click would act on the next image.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button:not(.repeats)")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), number = CLASS_KEYS.includes(key) ? record.classes?.[CLASS_KEYS.indexOf(key)]?.[0] : null;
  // This very key may have closed a dialog.
  const isCovered = document.querySelector("dialog[open]") || event.defaultPrevented;
  const focused = event.target.closest("#app button"), isPressing = focused && (key === "enter" || key === " ");
  const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  const isOurs = key === "/" || key === "f" || number != null || Object.hasOwn(keys, key);
  if (event.target === $("query")) return key === "escape" && $("query").blur();
  if (!isOurs || $("app").hidden || isCovered || isPressing || isBrowsers) return;
  event.preventDefault();
  focused?.blur();
  if ((focused && key === "escape") || (event.repeat && !key.startsWith("arrow"))) return;
  if (key === "/") search();
  else if (key === "f") $("query").select(); // At once, as the words would be taken for keys.
  else act(() => (number == null ? keys[key](event) : answer(number)));
});

window.addEventListener("beforeunload", (event) => {
  if (view.cards.some((card) => card.sent != null)) event.preventDefault(); // It is still being saved.
});

window.addEventListener("unhandledrejection", (event) => {
  // The server may stop during any request. That is no fault of the page, for the console to log.
  if (event.reason instanceof Disconnection) event.preventDefault();
  report(event.reason);
});

start();
