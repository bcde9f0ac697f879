// The Finish dialog. The server remembers what was last asked for, and how it went.

import { $, counted, element, say, toast } from "./elements.js";
import { record, send } from "./record.js";

export const isFinishing = () => record.finishing.attempt > 0 && !record.finishing.outcome;

export function openFinish() {
  $("sort-into").value = record.finishing.sort_into;
  $("copy").checked = record.finishing.copy;
  $("finishing").showModal();
  return send("screen", { refit: true });
}

$("close").onclick = () => $("finishing").close();
$("sort-into").form.onsubmit = (event) => {
  event.preventDefault();
  send("finish", { sort_into: $("sort-into").value, copy: $("copy").checked });
};

let wasFinishing = false;

export function drawFinish() {
  const { outcome = {} } = record.finishing, { status } = record;
  const { summary, folder, sorted = [], files = [], warnings = [] } = outcome.revision === record.revision ? outcome : {};
  const failure = outcome.failure && `Could not finish. ${outcome.failure}`;
  $("write").disabled = isFinishing();
  $("untested").hidden = !status.untested || !!status.certificate?.passed;
  say("failure", failure);
  say("written", isFinishing() ? "Writing…" : failure ?? summary);
  $("written").className = failure ? "warning" : "";
  say("warnings", warnings.join("\n"));
  say("sorted", folder && `Sorted into ${folder}: ${sorted.map(([name, count]) => `${name} (${count})`).join(", ")}.`);
  $("downloads").replaceChildren(...files.map((name) =>
    Object.assign(element("a", "", name), { href: `download/${name}`, download: name })));
  if (wasFinishing && files.length && !$("finishing").open) {
    toast(`The results are written${warnings.length ? `, with ${counted(warnings.length, "warning")}` : ""}. Finish shows them.`);
  }
  if (wasFinishing && outcome.files && !files.length) toast("The results are written, but without your latest answers. Finish again to add those.");
  wasFinishing = isFinishing();
}
