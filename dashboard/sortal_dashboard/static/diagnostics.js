import { chart, colour, legend, line, marker, roundUp } from "./charts.js";
import { card, count, counted, duration, fill, h, note, percent, table } from "./dom.js";
import { acting, ask } from "./server.js";

const NOT_RECORDED = "This version is from before sortal recorded that.";

export function learning({ insight }) {
  const epochs = insight?.epochs ?? [];
  if (!epochs.length) return card("Learning curves", note(insight ? "No network was trained for this version." : NOT_RECORDED));
  const series = [["training loss", "training_loss"], ["held-out loss", "held_out_loss"]].filter(([, key]) => epochs[0][key] != null);
  const ticks = [...new Set([1, Math.ceil(epochs.length / 2), epochs.length])];
  const x = { low: 1, high: epochs.length, ticks, format: (epoch) => (epoch === 1 ? "epoch 1" : String(epoch)) };
  const high = roundUp(Math.max(...series.flatMap(([, key]) => epochs.map((epoch) => epoch[key]))));
  const y = { low: 0, high, format: (loss) => String(Number(loss.toPrecision(2))) };
  const draw = (toX, toY) => series.map(([, key], index) => line(epochs.map((epoch, number) => [toX(number + 1), toY(epoch[key])]), colour(index)));
  return card("Learning curves", chart({ name: "Loss by epoch", x, y, draw }), legend(series.map(([name], index) => [name, colour(index)])));
}

export function automation({ insight, review, review_below, held_out }) {
  const cutoffs = insight?.cutoffs ?? [];
  const title = "Precision against automation";
  if (!cutoffs.length) return card(title, note(insight ? "No examples were held out." : NOT_RECORDED));
  const x = { low: 0, high: 1, format: percent };
  const y = { low: Math.min(0.9, Math.floor(10 * Math.min(...cutoffs.map(([, , precision]) => precision))) / 10), high: 1, format: percent };
  const draw = (toX, toY) => [
    line(cutoffs.map(([, automatic, precision]) => [toX(automatic), toY(precision)]), colour(0)),
    review && marker(toX(review.automatic / held_out), toY, y, "trained"),
  ];
  return card(title, chart({ name: title, x, y, draw }), note(`The precision of the surest results, by their share of all. As trained, results below ${review_below} need review.`));
}

export function mistakes(version, { insight, held_out, scores }) {
  if (!held_out) return card("Mistakes", note("No examples were held out."));
  const wrong = Math.round(held_out * (1 - scores.accuracy)), texts = h("div");
  const cells = (insight?.cells ?? []).filter(([label, given]) => label !== given).sort((a, b) => b[2] - a[2]);
  const show = (confusion) =>
    acting(async () => {
      const own = h("div", { class: "lines" }, note("Fetching…"));
      fill(texts, own);
      const { mistakes } = await ask("mistakes", { version, confusion }).catch((error) => (fill(own), Promise.reject(error)));
      const entry = ([text, labels, given]) => h("li", {}, h("span", { dir: "auto" }, text), h("small", {}, `is ${labels.join(", ") || "nothing"}; was called ${given.join(", ") || "nothing"}`));
      fill(own, mistakes.length ? h("ul", { class: "texts scrolls" }, mistakes.map(entry)) : note("The examples store no longer has those."));
    });
  const row = ([label, given, total]) => [label || h("small", {}, "not there"), given || h("small", {}, "missed"), count(total), h("button", { "aria-label": `Texts of ${label} called ${given}`, onclick: show([label, given]) }, "Texts")];
  const listed = cells.reduce((sum, [, , total]) => sum + total, 0);
  return card(
    "Mistakes",
    h("p", {}, h("strong", {}, count(wrong)), ` of ${counted(held_out, "held-out example")} ${wrong === 1 ? "is" : "are"} wrong.`),
    cells.length > 0 && h("div", { class: "scrolls" }, table([["Is", "wraps"], ["Was called", "wraps"], ["Count", "number"], ["", "number"]], cells.map(row))),
    listed < wrong && h("div", { class: "row apart" }, note(`${count(wrong - listed)} more were not recorded by their labels.`), h("button", { class: "small", onclick: show(null) }, "Show some")),
    texts,
  );
}

export function costs({ costs, documents, left }) {
  const title = "Stages and cost", names = [...new Set(costs.flatMap(({ stages }) => stages.map(([name]) => name)))];
  const tint = (name) => colour(({ linear: 2, fast: 0, encoder: 1 })[name] ?? 3 + (names.indexOf(name) % 4));
  const bar = (stages) => h("span", { class: "shares" }, stages.map(([name, share]) => h("i", { style: { width: `${100 * share}%`, background: tint(name) } })));
  const row = ({ version, stages, seconds }) => [version, [bar(stages), h("small", {}, stages.map(([name, share]) => `${name} ${percent(share, 1)}`).join(", "))], duration(seconds)];
  const about = documents ? `Each version read the same ${counted(documents, "recent document")} on this machine.` : "These are measured on recent documents, once there are some.";
  return card(title, costs.length > 0 && table([["Version", "time"], ["Answered by", "wraps"], ["CPU each", "number"]], costs.toReversed().map(row)), note(about, left > 0 && documents > 0 && ` Measuring ${left} more…`));
}
