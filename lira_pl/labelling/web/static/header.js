// The heading, the verdict, and the buttons that fit the moment.

import { $, counted, say } from "./elements.js";
import { SKIPPED, nameOf, record, view } from "./record.js";

export function drawHeader() {
  const { status, tallies } = record, { browsed } = view, { part, other } = browsed ?? {};
  const isClass = part >= 0 && other == null, [title, subtitle] = heading();
  $("title").textContent = title;
  $("subtitle").textContent = subtitle;
  $("verdict").textContent = record.verdict + (status.reached && status.done && !status.certificate ? " Finish, or certify it with an audit." : "");
  $("verdict").parentNode.className = status.reached && status.done ? "banner reached" : status.blocked_by_skips ? "banner warning" : "banner";
  say("lapsed", !record.verdict.includes(status.lapsed) && status.lapsed);
  say("show-skips", status.blocked_by_skips && part !== SKIPPED && "Name the skipped images");
  say("show-moves", record.moves && !browsed?.moves && `Take the ${counted(record.moves, "image")} that you moved as answers…`);
  $("finish").classList.toggle("primary", status.done);
  $("audit").textContent = status.certificate ? "End the audit" : "Audit";
  $("counts").disabled = $("audit").disabled = $("finish").disabled = !status.has_guesses;
  $("back").hidden = !browsed;
  $("rename").hidden = $("merge").hidden = !isClass;
  $("delete").hidden = !isClass || !!tallies[part]?.labels;
  $("more").hidden = !browsed?.has_more;
  $("undo").disabled = !record.can_undo;
  $("redo").hidden = !record.can_redo;
  // To agree with guesses in bulk would answer an audit's images after all.
  $("confirm").hidden = !!browsed && (part === SKIPPED || (!!status.certificate && !browsed.moves));
  $("confirm").firstChild.textContent = !browsed && (status.certificate || !status.has_guesses || !view.cards.length) ? "Next" : "Confirm these";
}

function heading() {
  const { browsed } = view, { certificate } = record.status;
  if (browsed?.moves) return ["The images that you moved", "Each shows the sorted folder that you put it in. Enter saves that as your answer."];
  if (browsed?.reversed) return ["The images of that change", "Answer them again, or go back."];
  if (browsed?.path === "search") {
    const title = browsed.like ? `Like ${browsed.like.split(/[\\/]/).pop()}` : `“${browsed.words}”`;
    return [title, "The best hits first. Select those of one class, and answer for them all with one key."];
  }
  if (browsed?.part === SKIPPED) return ["Skipped", "Select those that belong together. Name a new class with /, or press N for none of these."];
  if (browsed) {
    const { part, other } = browsed, count = other == null ? `${counted(record.tallies[part]?.images ?? 0, "image")}, the` : "The";
    return [[part, other].filter((one) => one != null).map(nameOf).join(" ↔ "), `${count} least sure first. Correct any that are wrong.`];
  }
  if (!view.cards.length) return [certificate?.passed ? "The audit is over" : "Nothing is left to ask", "Finish writes the results."];
  if (certificate) return ["Audit", "These images are drawn at random. Answer each one: a skip counts as an error."];
  if (!record.status.has_guesses) return ["What is in this pile?", "Press / and type a name for the image's class. After that, its number key answers."];
  return ["The images most worth labelling", "Correct the wrong guesses, then confirm the rest."];
}
