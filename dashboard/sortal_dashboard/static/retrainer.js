// Asks the scheduled retrainer for a run, and shows how that goes.
import { reviewer } from "./desk.js";
import { card, date, duration, h, meter, note, update } from "./dom.js";
import { acting, ask } from "./server.js";

// `labels` gives the names for a first version.
export function retrainer(title, action, labels = () => []) {
  const state = h("div", { class: "lines" });
  const button = h("button", { class: "primary", onclick: acting(async () => show(await ask("retrain", { by: reviewer(), labels: labels() }))) }, action);

  function show({ request, run, is_alive, next_run, now }) {
    const isRunning = run && !run.ended && is_alive, start = h("code", {}, 'sortal retrain --schedule "0 3 * * *"');
    button.hidden = Boolean(request || isRunning);
    update(state, [request, run, is_alive, next_run, isRunning && Math.round(now)], () => [
      isRunning && h("div", { class: "row" }, run.share != null && meter(run.share), `${run.step || "Working"}… It began ${duration(Math.max(1, Math.round(now - run.started)))} ago.`),
      request && h("p", {}, `${request.by || "Somebody"} has asked for a run.`, is_alive && !isRunning && " It is about to begin."),
      !is_alive && h("p", { class: request && "bad" }, "No retrainer is running, so a request waits for its next run. This keeps one up: ", start),
      run && !isRunning && [
        note(`The last run began on ${date(1000 * run.started)}.`),
        run.said.length > 0 && h("p", { class: "passage" }, run.said.join("\n")),
        (run.failure || !run.ended) && h("p", { class: "bad" }, run.failure ? `It failed: ${run.failure}` : "It stopped without a word."),
      ],
      is_alive && !isRunning && next_run > now && note(`The next is on ${date(1000 * next_run)}.`),
    ]);
  }

  return { element: card(title, state, h("div", {}, button)), refresh: async () => show(await ask("retrainer")) };
}
