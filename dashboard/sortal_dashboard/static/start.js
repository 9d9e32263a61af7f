// In place of the live page, while the store has no model.
import { card, counted, empty, h, note, update } from "./dom.js";
import { retrainer } from "./retrainer.js";
import { ask, every } from "./server.js";

export function start() {
  const field = h("textarea", { rows: 8, dir: "auto", "aria-label": "Labels", placeholder: "billing: charges, invoices and refunds\nshipping\nlogin: passwords and locked accounts" });
  const labels = () => field.value.split("\n").filter((line) => line.trim()).map((line) => line.match(/^(.*?)(?::\s+(.*))?$/s).slice(1).map((part = "") => part.trim()));
  const run = retrainer("The first version", "Train the first version", labels), documents = h("div");
  const naming = card("Name your labels", note("One a line, with a description after a colon if its name does not say enough. They are learnt from the waiting documents, with no examples."), field);
  const waiting = ({ texts, count }) =>
    texts.length
      ? card(`${counted(count, "document")} waiting`, h("ol", { class: "upcoming" }, texts.map((text) => h("li", {}, h("span", { dir: "auto" }, text)))))
      : card("Waiting documents", empty("None yet", "Send some first, as with ", h("code", {}, "sortal send FILE"), ". Without them each document only gets the nearest name."));
  const look = every(3000, async () => update(documents, await ask("waiting"), waiting));
  return {
    element: h("div", { class: "columns" }, h("div", { class: "page" }, naming, run.element), documents),
    refresh: () => (look().catch(() => {}), run.refresh()),  // the banner says if Kafka is away
  };
}
