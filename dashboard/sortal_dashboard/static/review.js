import { bringBackSkipped, decide, desk, drawFrom, rename, reopen, reviewer, skip, sync, undo } from "./desk.js";
import { card, chip, clock, count, counted, empty, fill, h, meter, note, percent, stat, toast, update, whyLink } from "./dom.js";
import { ask } from "./server.js";

const MOST_CHOICES = 9, DECISIONS_AT_ONCE = 8;
// After a document is taken from under a reviewer's eyes, a key was meant for that one.
const STARTLED_MS = 800;
const plain = (label) => label.trim().replace(/\s+/g, " ").toLowerCase();

export function review(page, parameters, signal) {
  const queue = parameters.get("queue") === "asked" ? "asked" : "unsure";
  // `offered` is fixed as a document appears, so that a number never comes to mean another label.
  let current, chosen, offered, isBlind = false, startledAt = 0;
  const [tabs, standing, text, notices, figures, next] = Array.from({ length: 6 }, () => h("div"));
  const choices = h("div", { class: "choices" });
  const search = h("input", { type: "search", placeholder: "Find or add a label  /", "aria-label": "Find or add a label", maxlength: 200, oninput: drawChoices });
  const button = (name, key, action, kind) => h("button", { onclick: ({ detail }) => (rest(), detail < 2 && action()), class: kind }, name, h("kbd", {}, key));
  const [confirming, skipping] = [button("Confirm", "↵", confirm, "primary"), button("Skip", "S", () => isInHand() && skip())];
  const past = history();
  const actions = h("div", { class: "row" }, confirming, skipping, button("Undo", "U", undo));
  const main = h("div", { class: "page" }, tabs, standing, card(null, text, h("div", { class: "picker" }, choices, search), actions), notices);
  fill(page, main, h("aside", {}, figures, past.element, next));

  function rest() {
    search.value = "";
    isBlind = false;
    page.focus({ preventScroll: true });
  }

  function draw(wasTaken) {
    const { latest, hand, isFetching } = desk, item = isFetching ? undefined : hand[0];
    if (wasTaken) {
      startledAt = Date.now();
      toast("Somebody else has that document now.", true);
    }
    if (item !== current) {
      isBlind = document.activeElement === search;  // a name that is half typed was not meant for this one
      current = item;
      chosen = new Set(item?.given);
      const { scores } = item?.result ?? { scores: {} };
      offered = [...new Set([...Object.keys(scores).sort((a, b) => scores[b] - scores[a]), ...chosen, ...(latest?.labels ?? [])])];
      drawChoices();
    }
    update(text, item ?? [isFetching, queue, latest && [latest.waiting[queue], latest.skipped, latest.with_others]], () => (item ? documentOf(item) : nothing(queue)));
    confirming.disabled = skipping.disabled = !item;
    update(notices, [desk.refused, latest?.hindrance, latest?.skipped], noticesOf);
    update(next, hand.slice(1).map((each) => [each.text.slice(0, 120), each.result.confidence]), upcoming);
    if (!latest) return;
    update(tabs, [latest.waiting, latest.question?.version], (shown) => tabsOf(queue, ...shown));
    update(standing, queue === "asked" && latest.question, (question) => question && standingOf(question, latest.champion));
    update(figures, [latest.estimate, latest.decided, latest.champion], figuresOf);
  }

  function options() {
    const typed = plain(search.value), all = [...new Set([...offered, ...chosen, ...(typed ? desk.latest.labels : [])])];
    const starts = (label) => (plain(label) === typed ? 0 : plain(label).startsWith(typed) ? 1 : 2);
    const found = all.filter((label) => plain(label).includes(typed)).sort((a, b) => starts(a) - starts(b));
    const isNew = typed && !all.some((label) => plain(label) === typed);
    const shown = found.filter((label, index) => index < MOST_CHOICES - isNew || chosen.has(label)).map((label) => ({ label }));
    return isNew ? [...shown, { label: search.value.trim(), isNew }] : shown;
  }

  function drawChoices() {
    const choice = ({ label, isNew }, index) => {
      const score = Object.hasOwn(current.result.scores, label) ? current.result.scores[label] : null;
      return h(
        "button",
        { "aria-pressed": String(chosen.has(label)), onclick: ({ detail }) => detail < 2 && pick(label) },
        h("kbd", {}, search.value ? (index ? "↓" : "↵") : index < MOST_CHOICES ? String(index + 1) : ""),
        h("span", { class: "name" }, isNew ? `New label: ${label}` : label),
        score != null && [meter(score), h("small", {}, percent(score))],
      );
    };
    fill(choices, current && options().map(choice));
  }

  function isInHand() {
    const isSeen = current && !isBlind && Date.now() - startledAt > STARTLED_MS;
    if (!isSeen) toast("Nothing was sent: that was typed before a document had come.", true);
    return isSeen;
  }

  function pick(label) {
    const isSeen = isInHand();
    rest();
    if (isSeen && !current.result.labels) return decide([label]);
    if (isSeen && !chosen.delete(label)) chosen.add(label);
    drawChoices();
  }

  function confirm() {
    if (!isInHand()) return;
    if (current.result.labels || chosen.size) decide([...chosen]);
    else toast("Its label has been retired; pick another.", true);
  }

  function onKey(event) {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const ring = [search, ...choices.children], move = (step) => ring.at((ring.indexOf(target) + step) % ring.length).focus();
    const keys = ring.includes(target) ? { ArrowDown: () => move(1), ArrowUp: () => move(-1) } : {};
    if (target === search) {
      keys.Enter = search.value.trim() && (() => pick(current && options()[0].label));
      keys.Escape = () => (rest(), drawChoices());
    } else if (!target.matches("input")) {
      Object.assign(keys, { "/": () => search.focus(), s: () => isInHand() && skip(), u: undo, w: current && (() => (location.hash = whyLink(current.result))) });
      const option = current && /^[1-9]$/.test(key) && options()[key - 1];
      if (option) keys[key] = () => pick(option.label);
      if (!target.closest("a, button")) keys.Enter = confirm;
    }
    const action = keys[key] ?? keys[key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action();
  }

  search.addEventListener("blur", () => search.value || (isBlind = false));
  addEventListener("keydown", onKey, { signal });
  signal.addEventListener("abort", () => (drawFrom(null), (desk.onchange = () => {})));
  drawFrom(queue);
  desk.onchange = draw;
  draw();
  return async () => {
    await sync();
    await past.refresh();
  };
}

const documentOf = ({ result, text, is_whole, at_random, copies, asked_by }) => [
  h(
    "div",
    { class: "row about" },
    at_random ? chip("random sample", "good") : result.needs_review && chip(result.review_reason ? `needs review: ${result.review_reason}` : "needs review", "warn"),
    asked_by && chip(`${asked_by} differs here`, "accent"),
    copies > 0 && chip(`and ${count(copies)} like it`),
    h("span", { class: "id" }, `${result.id} · ${result.model}`),
    h("a", { href: whyLink(result) }, "Why ", h("kbd", {}, "W")),
  ),
  h("div", { class: "document", dir: "auto", tabindex: 0 }, text, !is_whole && " …"),
];

function nothing(queue) {
  const { latest, isFetching } = desk;
  if (!latest || isFetching) return empty("Fetching a document…");
  const { waiting, skipped, with_others } = latest, parts = [skipped && `${count(skipped)} skipped by you`, with_others && `${count(with_others)} with other reviewers`];
  if (waiting[queue] > skipped + with_others) return empty("Fetching a document…");
  if (waiting[queue]) return empty("Nothing more for you", `${parts.filter(Boolean).join(", and ")}.`);
  return empty("Nothing to review", queue === "asked" ? "No version is waiting for decisions." : "Results come here as workers produce them, the least sure first.");
}

function tabsOf(queue, waiting, version) {
  const tab = (name, href, title) => h("a", { href, "aria-current": name === queue && "true" }, title, chip(count(waiting[name])));
  return h("div", { class: "tabs" }, tab("unsure", "#review", "Least sure"), (version || queue === "asked") && tab("asked", "#review?queue=asked", version ? `Where ${version} differs` : "Disagreements"));
}

function standingOf({ version, is_unproven, asked, decided, gained, lost, decision, needed }, champion) {
  const verdict = !is_unproven ? ["It is the shadow; a person promotes it under ", h("a", { href: `#models?version=${version}` }, "Models"), "."]
    : decision ? [`That settles it: the next retraining will ${decision === "passed" ? "promote" : "refuse"} ${version}. `, h("a", { href: "#models" }, "Retrain now"), "."]
    : needed == null ? "These can no longer prove it; it needs more corrections."
    : `It passes if it is right on ${count(needed)} more.`;
  return card(null, h("div", { class: "row" }, meter(decided / asked), `${decided} of ${asked} decided: ${version} is right on ${gained}, and ${champion} on ${lost}.`), h("p", {}, verdict));
}

function noticesOf([refused, hindrance, skipped]) {
  const dismiss = () => ((desk.refused = []), desk.onchange());
  return [
    hindrance && card(null, h("p", { class: "bad" }, `Decisions are kept in this browser until they can be saved: ${hindrance}`)),
    refused.length > 0 && card(null, refused.map((what) => h("p", { class: "bad" }, what)), h("div", {}, h("button", { onclick: dismiss }, "Dismiss"))),
    skipped > 0 && h("div", { class: "row" }, note(`You have skipped ${counted(skipped, "document")}.`), h("button", { class: "small", onclick: bringBackSkipped }, "Bring them back")),
  ];
}

function figuresOf([estimate, decided, champion]) {
  const detail = estimate
    ? `${percent(estimate.interval[0])} to ${percent(estimate.interval[1])}, from ${count(estimate.count)} at random`
    : "from the random samples";
  return h("div", { class: "stats" }, stat(champion ? `Accuracy of ${champion}` : "Live accuracy", estimate && percent(estimate.accuracy), detail), stat("Decided", count(decided), "documents, by everybody"));
}

function upcoming(items) {
  const entry = ([text, confidence]) => h("li", {}, h("span", { dir: "auto" }, text), h("small", {}, percent(confidence)));
  return items.length > 0 && card("Up next", h("ol", { class: "upcoming" }, items.slice(0, 4).map(entry)));
}

function history() {
  let most = DECISIONS_AT_ONCE, asked = 0;
  const list = h("div"), again = () => refresh().catch(() => {});
  const name = h("input", { value: reviewer(), maxlength: 40, "aria-label": "Your name", onchange: () => (rename((name.value = name.value.trim() || reviewer())), name.blur(), again()) });
  const filter = h("input", { type: "search", placeholder: "Search", "aria-label": "Search decisions", oninput: again });
  const everybody = h("input", { type: "checkbox", onchange: () => (everybody.blur(), again()) });
  const entry = (decision) =>
    h(
      "li",
      {},
      h("div", {}, h("span", { dir: "auto" }, decision.preview), h("small", {}, `${decision.labels.join(", ") || "no label"} · ${decision.reviewer || "somebody"} · ${clock(decision.place.timestamp / 1000)}`)),
      h("button", { class: "small", onclick: ({ detail, target }) => (target.blur(), detail < 2 && !desk.isFetching && reopen(() => decision)) }, "Change"),
    );

  async function refresh() {
    const own = ++asked, { decisions, has_more } = await ask("history", { reviewer: everybody.checked ? null : reviewer(), containing: filter.value, most });
    const more = () => ((most = Math.min(2000, 3 * most)), again());
    if (own === asked) update(list, [decisions, has_more], () => (decisions.length ? [h("ol", { class: "upcoming" }, decisions.map(entry)), has_more && h("button", { class: "small", onclick: more }, "Show more")] : note("None.")));
  }

  const element = card("Decisions", h("label", { class: "row" }, "You are", name), h("div", { class: "row" }, filter, h("label", { class: "row" }, everybody, "Everybody’s")), list);
  return { element, refresh };
}
