import { card, chip, empty, fill, h, labelsOf, meter, note, percent, svg, update } from "./dom.js";
import { ask, NeedsToken } from "./server.js";

const WORD_GAP = 14, ARC_STEP = 17;

export function why(page, parameters) {
  const { topic, partition, offset, timestamp, model } = Object.fromEntries(parameters);
  let asked = 0, subject = topic && { source: { topic, partition: Number(partition), offset: Number(offset), timestamp: timestamp && Number(timestamp) } };
  let wanted = model ?? "", isTouched = false;
  const field = h("textarea", { rows: 3, dir: "auto", placeholder: "Paste a text, or follow a result from Live or Review", "aria-label": "Text", oninput: () => (isTouched = true) });
  const version = h("select", { "aria-label": "Version", onchange: () => ((wanted = version.value), subject && explain()) });
  const answer = h("div", { class: "page" }, card(null, empty("Ask about any text", "You get its scores, the words behind its label, and the arcs that the network attended to.")));

  // Only the latest question's answer is shown, and nothing older stays beside it.
  async function explain(label) {
    const own = ++asked;
    answer.ariaBusy = "true";
    try {
      const found = await ask("why", { ...subject, model: wanted || null, label });
      if (own !== asked) return;
      if (!isTouched) field.value = found.text;
      const stand = found.in_place_of && h("p", { class: "card warning" }, `${found.in_place_of} is no longer in the store, so this is ${found.model}’s answer.`);
      fill(answer, stand, h("div", { class: "columns lopsided" }, words(found), scores(found, explain)), arcs(found));
    } catch (error) {
      if (error instanceof NeedsToken) throw error;
      if (own === asked) fill(answer, card(null, empty("Cannot explain that", error.message)));
    }
    if (own === asked) answer.ariaBusy = null;
  }

  const button = h("button", { class: "primary", onclick: () => ((subject = { text: field.value }), explain()) }, "Explain", h("kbd", {}, "Ctrl ↵"));
  field.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && button.click());
  fill(page, card(null, field, h("div", { class: "row" }, button, version)), answer);

  async function listVersions() {
    const names = (await ask("models")).versions.filter(({ recipe }) => recipe).map((each) => each.version);
    update(version, names, () => [h("option", { value: "" }, "The champion"), names.map((name) => h("option", { selected: name === wanted }, name))]);
  }

  return () => Promise.all([listVersions(), subject && !asked && explain()]);
}

function tint(weight, strongest) {
  const share = Math.abs(weight) / strongest;
  return share < 0.08 ? null : `color-mix(in srgb, var(${weight > 0 ? "--for" : "--against"}) ${Math.round(12 + 48 * share)}%, transparent)`;
}

const strongestOf = (pieces) => Math.max(1e-6, ...pieces.map(([, , weight]) => Math.abs(weight)));

function words({ pieces, is_whole, result, label: explained }) {
  const strongest = strongestOf(pieces);
  const piece = ([before, word, weight]) => {
    const background = tint(weight, strongest);
    return [before, background ? h("mark", { style: { background }, title: weight.toFixed(2) }, word) : word];
  };
  const rival = !result.labels && Object.entries(result.scores).sort((a, b) => b[1] - a[1]).find(([label]) => label !== explained)?.[0];
  const key = (name, text) => h("span", {}, h("i", { style: { background: `var(${name})` } }), text);
  return card(
    "Evidence",
    h("div", { class: "document", dir: "auto", tabindex: 0 }, pieces.map(piece)),
    !is_whole && note("Of a long text, these are the opening and the passages that weigh most."),
    h("div", { class: "legend" }, key("--for", `for ${explained}`), key("--against", rival ? `for ${rival}` : "against it")),
  );
}

function scores({ result, model, label: explained }, explain) {
  const row = ([label, score]) =>
    h(
      "button",
      { class: labelsOf(result).includes(label) && "given", "aria-pressed": String(label === explained), onclick: () => explain(label) },
      h("span", { class: "name" }, label),
      meter(score),
      h("small", {}, percent(score, 1)),
    );
  return card(
    "Scores",
    h("div", { class: "scores choices" }, Object.entries(result.scores).sort((a, b) => b[1] - a[1]).map(row)),
    note("Choose a label to see its evidence."),
    h("div", { class: "row about" }, chip(model), result.stage && chip(`stage ${result.stage}`), result.needs_review && chip("needs review", "warn")),
  );
}

function arcs({ sentences, pieces }) {
  if (!sentences.length) return card("Arcs", note("No graph had a part in this answer."));
  const drawings = sentences.map((sentence) => h("div", { class: "arcs", tabindex: 0 }, tree(sentence, strongestOf(pieces))));
  return card("Arcs", note("The sentences that count most. An arc ends at its dependent, and is thicker the more attention its two words pay each other."), drawings);
}

function tree(sentence, strongest) {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.font = `15px ${getComputedStyle(document.body).fontFamily}`;
  let width = 0;
  const boxes = sentence.map(({ text }) => {
    const size = pen.measureText(text).width + 8;
    width += size + WORD_GAP;
    return { size, middle: width - WORD_GAP - size / 2 + 2 };
  });
  // Each arc stands one step above the highest that it spans.
  const links = sentence.map((word, index) => ({ ...word, index, low: Math.min(index, word.head), high: Math.max(index, word.head) })).filter(({ low, high }) => low < high);
  links.sort((a, b) => a.high - a.low - (b.high - b.low));
  for (const link of links) {
    link.level = 1 + Math.max(0, ...links.filter(({ level, low, high }) => level && low >= link.low && high <= link.high).map(({ level }) => level));
  }
  const base = 8 + ARC_STEP * Math.max(0, ...links.map(({ level }) => level));
  const most = Math.max(...links.map(({ attention }) => attention));
  const arc = ({ index, head, level, attention }) => {
    const to = boxes[index].middle, from = boxes[head].middle + 4 * Math.sign(index - head), top = base - (ARC_STEP * level * 4) / 3;
    const share = attention / most;
    return svg(
      "g",
      { opacity: 0.25 + 0.75 * share },
      svg("title", {}, `attention ${percent(attention)}`),
      svg("path", { d: `M${from} ${base} C${from} ${top} ${to} ${top} ${to} ${base}`, "stroke-width": 0.8 + 3 * share * share }),
      svg("circle", { cx: to, cy: base, r: 3 }),
    );
  };
  const word = ({ text, weight }, index) => [
    svg("rect", { x: boxes[index].middle - boxes[index].size / 2, y: base + 7, width: boxes[index].size, height: 24, rx: 4, style: { fill: tint(weight, strongest) ?? "none" } }),
    svg("text", { x: boxes[index].middle, y: base + 24, "text-anchor": "middle" }, text),
  ];
  return svg("svg", { width, height: base + 36, role: "img", "aria-label": "Dependency arcs" }, links.map(arc), sentence.map(word));
}
