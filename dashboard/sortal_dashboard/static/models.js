import { automation, costs, learning, mistakes } from "./diagnostics.js";
import { card, chip, count, counted, date, duration, empty, fill, h, note, percent, table, toast, update } from "./dom.js";
import { retrainer } from "./retrainer.js";
import { acting, ask, every } from "./server.js";

const DECISIONS = { passed: "good", worse: "bad", unproven: "warn" };
const EXAMPLES = { files: "held-out examples", corrections: "held-out corrections", "cross-validation": "cross-validation", "new corrections": "new corrections", disagreements: "disagreements" };
const SET_ASIDE_AT_ONCE = 50;
const verdictChip = (decision) => decision && chip(decision, DECISIONS[decision]);
const points = (change) => (change == null ? "–" : `${change > 0 ? "+" : ""}${(100 * change).toFixed(1)}`.replace("-", "−"));

export function models(page, parameters) {
  const [list, trial, cost, details] = [h("div"), h("div"), h("div"), h("div", { class: "page" })];
  const run = retrainer("Retraining", "Retrain now"), aside = setAside(), pair = h("div", { class: "columns" }, run.element, cost);
  fill(page, list, trial, pair, details, aside.element);
  let drawn;

  // It says what it will do first, and is refused if the champion is no longer the one on the screen.
  const changeChampion = (change) =>
    acting(async () => {
      const { version, champion, is_rollback } = change, { set_aside, verdict } = await ask("consequences", change);
      const lines = [
        is_rollback ? `Go back from ${champion} to ${version}?` : `Make ${version} the champion${champion ? ` in place of ${champion}` : ""}?`,
        verdict && verdict.decision !== "passed" && `This overrides the gate, which found it ${verdict.decision}: ${verdict.reason}.`,
        set_aside > 0 && `${counted(set_aside, "correction")} that ${version} has not learnt will be set aside.`,
        "Workers swap to it at once.",
      ];
      if (!confirm(lines.filter(Boolean).join("\n\n"))) return;
      const done = await ask("promote", change);
      toast(`${version} is the champion${done.set_aside ? `; ${counted(done.set_aside, "correction")} set aside` : ""}`);
      await Promise.all([refreshVersions(), aside.refresh(true)]);
    });

  function versionsOf([versions, champion, rolls_back_to, shown]) {
    const row = ({ version, recipe, created, examples, score, macro_f1, decision, is_shadow }) => ({
      attributes: { "aria-selected": String(version === shown) },
      cells: [
        h("a", { href: `#models?version=${version}` }, version),
        [recipe ?? "damaged", " ", is_shadow && chip("shadow", "accent")],
        created && date(created),
        examples && count(examples),
        percent(score, 1),
        percent(macro_f1, 1),
        verdictChip(decision),
        version === champion ? chip("champion", "accent") : recipe && h("button", { "aria-label": `Promote ${version}`, onclick: changeChampion({ version, created, champion }) }, "Promote"),
      ],
    });
    if (!versions.length) return card("Versions", empty("No model yet", h("a", { href: "#live" }, "Name your labels"), ", or run ", h("code", {}, "sortal train FILE"), "."));
    const measure = versions.some((each) => each.measure === "micro_f1") ? "Micro F1" : "Accuracy";
    const headings = [["Version", "time"], ["Recipe", "text wide"], ["Created", "date wide"], ["Examples", "number wide"], [measure, "number"], ["Macro F1", "number wide"], ["Gate", "gate"], ["", "action"]];
    const back = rolls_back_to && h("button", { onclick: changeChampion({ version: rolls_back_to, champion, is_rollback: true }) }, `Roll back to ${rolls_back_to}`);
    return card("Versions", table(headings, versions.map(row)), h("div", { class: "row apart" }, note("Scores are on each version’s own held-out examples."), back));
  }

  async function refreshVersions() {
    const store = await ask("models"), sound = store.versions.filter(({ recipe }) => recipe), wanted = parameters.get("version");
    const shown = [wanted, store.champion].map((name) => sound.find(({ version }) => version === name)).find(Boolean) ?? sound[0];
    update(list, [store.versions, store.champion, store.rolls_back_to, shown?.version], versionsOf);
    update(trial, store.trial, (own) => own && shadow(own));
    pair.hidden = aside.element.hidden = !store.champion;
    if (!shown || drawn === shown.version + shown.created) return;
    const { version } = shown, about = await ask("model", { version }), { manifest } = about;
    const missing = wanted && wanted !== version && note(`${wanted} is not in the store.`);
    fill(details, h("h1", {}, version), missing, h("div", { class: "columns" }, gate(about), mistakes(version, manifest), learning(manifest), automation(manifest)));
    drawn = version + shown.created;
  }

  async function refreshCosts() {
    const { costs: found, documents, left } = await ask("costs");
    update(cost, { costs: found, documents, left }, costs);
  }

  return () => Promise.all([refreshVersions(), run.refresh(), refreshCosts(), aside.refresh()]);
}

const movesOf = (moves) => moves?.length > 0 && table([["From", "wraps"], ["To", "wraps"], ["Count", "number"]], moves.slice(0, 5).map((move) => [move.old, move.new, count(move.count)]));

function gate({ manifest: { verdict, lineage, trained_on, held_out, languages }, new_labels, gone_labels }) {
  const origin = lineage.parent ? `from ${lineage.parent} and corrections` : "from files";
  const about = note(`Fitted on ${counted(trained_on, "example")} ${origin}, with ${count(held_out)} held out.`, languages.length > 0 && ` Languages: ${languages.join(", ")}.`);
  if (!verdict) return card("The gate", h("p", {}, "It was not made by retraining, so the gate did not judge it."), about);
  const { traffic, comparisons } = verdict;
  const row = (each) => [`${count(each.count)} from ${EXAMPLES[each.examples]}, against ${each.against}`, `+${count(each.gained)} −${count(each.lost)}`, points(each.change), points(each.lower_bound)];
  return card(
    "The gate",
    h("p", {}, verdictChip(verdict.decision), " ", verdict.reason),
    new_labels.length > 0 && h("p", {}, `It adds ${new_labels.map((label) => (Object.hasOwn(lineage.splits, label) ? `${label} (split from ${lineage.splits[label]})` : label)).join(", ")}, which ${lineage.parent} could never give. That gain shows only on corrections, since the older examples have none.`),
    gone_labels.length > 0 && h("p", {}, `It no longer gives ${gone_labels.join(", ")}.`),
    comparisons.length > 0 && [
      table([["Evidence", "wraps"], ["Right", "number"], ["Points", "number"], ["At worst", "number wide"]], comparisons.map(row)),
      note("The gate asks whether a version could be clearly worse, and not whether it is better. A small loss on few examples may be chance."),
    ],
    traffic && h("p", {}, h("strong", {}, percent(traffic.share, 1)), ` of ${counted(traffic.documents, "recent document")} would change label.`),
    movesOf(traffic?.moves),
    verdict.disagreements.length > 0 && h("p", {}, `To settle it, decide the ${counted(verdict.disagreements.length, "document")} in `, h("a", { href: "#review?queue=asked" }, "the queue"), ", and retrain."),
    about,
  );
}

function shadow({ version, share, against, figures }) {
  const { documents, changed, moves } = figures, title = `${version} is the shadow, on ${percent(share)} of the documents`;
  if (!documents) return card(title, note("No worker has reported on it yet."));
  const side = (name, own) => `${name} sends ${percent(own.needs_review / documents, 1)} to review, and takes ${duration(own.cpu_seconds / documents)} a document.`;
  return card(
    title,
    h("p", {}, `It agrees with ${against} on `, h("strong", {}, percent(1 - changed / documents, 1)), ` of ${counted(documents, "document")}. `, changed > 0 && h("a", { href: "#review?queue=asked" }, "Decide where they differ")),
    note(side(against, figures.champion), " ", side(version, figures.shadow)),
    movesOf(moves),
  );
}

function setAside() {
  const list = h("div", { class: "lines" });
  let most = SET_ASIDE_AT_ONCE;
  // A row that is released keeps its place, so that a second click cannot land on the next.
  const released = new Map();
  const refresh = every(3000, async () => {
    const { corrections, numbers } = await ask("set-aside", { most });
    for (const number of numbers) released.delete(number);
    const rows = [...corrections, ...released.values()].sort((a, b) => a.number - b.number);
    update(list, [rows, numbers], () => draw(rows, corrections.length, numbers));
  });

  function draw(rows, shown, numbers) {
    const release = (chosen, question) =>
      acting(async () => {
        if (question && !confirm(question)) return;
        const answer = await ask("release", { numbers: chosen });
        for (const each of rows) if (chosen.includes(each.number)) released.set(each.number, each);
        toast(`${count(answer.released)} released for the next retraining`);
        await refresh(true);
      });
    const row = ({ number, text, label, labels, note }) => [
      h("div", { class: "passage", dir: "auto" }, text),
      (labels ?? [label]).map((each) => chip(each)),
      note,
      released.has(number) ? h("small", {}, "released") : h("button", { onclick: release([number]) }, "Release"),
    ];
    const unseen = numbers.length - shown, question = `Release all ${count(numbers.length)}${unseen ? `, of which ${count(unseen)} are not shown here` : ""}? The next retraining learns them, however wrong they look.`;
    const more = h("button", { onclick: acting(() => ((most *= 3), refresh(true))) }, "Show more");
    if (!rows.length) return note("None.");
    return [
      h("div", { class: "scrolls" }, table([["Document", "wraps"], ["Label", "labels"], ["Why", "date wraps wide"], ["", "action"]], rows.map(row))),
      numbers.length > 0 && h("div", { class: "row" }, note(`Showing ${count(shown)} of ${count(numbers.length)}.`), unseen > 0 && more, h("button", { onclick: release(numbers, question) }, "Release all")),
    ];
  }

  return { element: card("Corrections set aside", list), refresh };
}
