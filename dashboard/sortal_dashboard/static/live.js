import { chart, colour, legend, marker, roundUp } from "./charts.js";
import { card, chip, clock, count, counted, duration, empty, fill, h, labelsOf, note, percent, stat, svg, table, toast, update, whyLink } from "./dom.js";
import { acting, ask } from "./server.js";
import { start } from "./start.js";

export function live(page) {
  const [state, stats, charts, latest, dead] = ["", "stats", "columns", "", ""].map((name) => h("div", { class: name }));
  const first = start();
  return async () => {
    const now = await ask("live"), isNew = !now.champion && !now.total, parts = isNew ? [first.element] : [state, stats, charts, latest, dead];
    if (page.firstChild !== parts[0]) fill(page, parts);
    if (isNew) return first.refresh();
    fill(state, warning(now));
    page.classList.toggle("stale", now.stale_seconds != null);
    fill(stats, figures(now));
    fill(charts, now.total > 0 && [throughput(now), labelMix(now)]);
    update(latest, now.latest, results);
    update(dead, now.dead_letters, deadLetters);
  };
}

function warning({ stale_seconds, workers, lag }) {
  if (stale_seconds != null) return h("p", { class: "card warning" }, `Nothing has been read from Kafka for ${duration(Math.max(1, Math.round(stale_seconds)))}, so these figures are that old. They catch up by themselves.`);
  const waiting = lag ? `${counted(lag, "document")} ${lag === 1 ? "is" : "are"} waiting` : "new documents will wait";
  return workers === 0 && h("p", { class: "card warning" }, h("span", {}, `No worker is running, so ${waiting}. Start one with `, h("code", {}, "sortal worker"), "."));
}

function figures({ rate, total, lag, workers, latency, for_review, drift, stale_seconds }) {
  const shift = drift.confidence == null ? "" : `confidence ${drift.confidence > 0 ? "+" : ""}${Math.round(100 * drift.confidence)} points`;
  return [
    stat("Results a second", stale_seconds == null ? count(rate) : null, `${count(total)} in the last hour`),
    stat("Lag", lag == null ? null : count(lag), lag == null ? "not known" : `documents, for ${counted(workers, "worker")}`),
    stat("Latency", latency && duration(latency.median), latency ? `95% within ${duration(latency.p95)}` : "from produce to result"),
    stat("Need review", percent(for_review), "of results"),
    stat("Label drift", percent(drift.label), drift.label == null ? "shows after 200 results" : shift),
  ];
}

function overTime({ start, bar_seconds, bars, swaps }, name, y, partsOf) {
  const x = { low: start, high: start + bar_seconds * bars.length, format: clock };
  const draw = (toX, toY) => {
    const width = toX(start + bar_seconds) - toX(start);
    const stack = (bar, index) => {
      let base = 0;
      return partsOf(bar).map(([size, fill]) => {
        const [bottom, top] = [toY(base), toY((base += size))];
        return svg("rect", { x: toX(start + index * bar_seconds), width: Math.max(1, width - 1), y: top, height: bottom - top, style: { fill } });
      });
    };
    return [bars.map(stack), swaps.filter(({ at }) => at > start).map(({ at, version }) => marker(toX(Math.min(at, x.high)), toY, y, version))];
  };
  return chart({ name, x, y, draw });
}

function throughput(now) {
  const rateOf = (bar) => bar.count / now.bar_seconds;
  const y = { low: 0, high: roundUp(Math.max(...now.bars.map(rateOf))), format: count };
  return card("Results a second", overTime(now, "Results a second", y, (bar) => [[rateOf(bar), colour(0)]]), note("A dashed line is a change of champion."));
}

function labelMix(now) {
  const rest = ({ count, shares }) => (count ? Math.max(0, 1 - shares.reduce((sum, share) => sum + share, 0)) : 0);
  const partsOf = (bar) => [...bar.shares.map((share, index) => [share, colour(now.labels[index].colour)]), [rest(bar), colour("other")]];
  const entries = now.labels.map((each) => [each.label, colour(each.colour), `${percent(each.share)} · ${count(each.count)}`]);
  const others = 1 - now.labels.reduce((sum, { share }) => sum + share, 0);
  if (others > 0.001) entries.push(["others", colour("other"), percent(others)]);
  return card("Label mix", overTime(now, "Label mix", { low: 0, high: 1, format: percent }, partsOf), legend(entries));
}

function results(latest) {
  if (!latest.length) {
    return card("Latest results", empty("No results yet", "Start ", h("code", {}, "sortal worker"), " and send documents with ", h("code", {}, "sortal send FILE"), "."));
  }
  const row = ({ result, text }) => [
    clock(result.at),
    h("a", { href: whyLink(result), dir: "auto" }, text ?? result.id),
    labelsOf(result).length ? labelsOf(result).map((label) => chip(label)) : "none",
    h("span", { class: result.needs_review && "unsure", title: result.needs_review && "needs review" }, percent(result.confidence)),
    result.model,
  ];
  const headings = [["Time", "time wide"], ["Document", "text"], ["Label", "labels"], ["Sure", "number"], ["Model", "number wide"]];
  return card("Latest results", table(headings, latest.map(row)));
}

function deadLetters(causes) {
  if (!causes.length) return card("Dead letters", note("None."));
  const replay = (cause) => acting(async () => toast((await ask("replay", { cause })).fates.join("; ") || "Nothing new to resend."));
  const row = ({ cause, count: total, latest, replays }) => [
    chip(cause, "bad"),
    [latest, replays > 0 && h("small", {}, ` It has died again after ${counted(replays, "replay")}.`)],
    count(total),
    cause !== "unknown" && h("button", { onclick: replay(cause), "aria-label": `Replay ${cause}` }, "Replay"),
  ];
  return card("Dead letters", table([["Cause", "labels"], ["Latest", "wraps wide"], ["Documents", "number"], ["", "action"]], causes.map(row)));
}
