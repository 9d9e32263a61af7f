import { card, chip, count, counted, empty, fill, h, note, percent, table, toast, update } from "./dom.js";
import { retrainer } from "./retrainer.js";
import { acting, ask } from "./server.js";

const STATES = { serving: "good", pending: "accent", waiting: "warn", retired: "" };

export function labels(page) {
  const [list, found] = [h("div", { class: "lines" }), h("div")], ticked = new Set(), run = retrainer("Retraining", "Retrain now");
  const name = h("input", { "aria-label": "New name", placeholder: "New name", maxlength: 200, oninput: enable });
  const edit = (action, question, only) =>
    acting(async () => {
      const labels = only ?? [...ticked];
      if (question && !confirm(question(labels.join(", "), name.value.trim()))) return;
      toast(`${(await ask("edit-labels", { action, labels, name: name.value.trim() })).done}. Workers follow after the next retraining.`);
      ticked.clear();
      name.value = "";
      await refreshList();
    });
  const tool = (title, action, question) => h("button", { onclick: (event) => edit(action, question)(event).then(enable) }, title);
  const tools = [
    tool("Rename", "rename", (old, to) => `Rename ${old} to ${to}?`),
    tool("Merge", "merge", (old, to) => `Merge ${old} into ${to}? They cannot be parted again.`),
    tool("Retire", "retire", (old) => `Retire ${old}? Their examples will no longer be learnt.`),
  ];
  const toolbar = h("div", { class: "row wraps" }, name, tools);
  fill(page, card("Labels", list, toolbar), run.element, found);

  function enable() {
    const isNamed = Boolean(name.value.trim());
    [ticked.size === 1 && isNamed, ticked.size > 0 && isNamed, ticked.size > 0].forEach((isAble, place) => (tools[place].disabled = !isAble));
  }

  function row({ label, state, examples, former_names, resembles }, accuracy) {
    const box = h("input", { type: "checkbox", checked: ticked.has(label), onchange: () => (box.checked ? ticked.add(label) : ticked.delete(label), enable()) });
    const about = state === "waiting" ? (resembles ? `it resembles ${resembles}` : "too few examples yet") : former_names.length > 0 && `was ${former_names.join(", ")}`;
    const action = state === "retired" ? ["Reopen", "reopen"] : resembles && ["Accept", "accept"];
    return [
      [h("label", { class: "row" }, state !== "retired" && box, h("span", { dir: "auto" }, label)), about && h("small", {}, about)],
      chip(state, STATES[state]),
      count(examples),
      percent(Object.hasOwn(accuracy, label) ? accuracy[label] : null),
      action && h("button", { "aria-label": `${action[0]} ${label}`, onclick: edit(action[1], null, [label]) }, action[0]),
    ];
  }

  async function refreshList() {
    const { labels, accuracy } = await ask("labels");
    for (const label of ticked) if (!labels.some((each) => each.label === label && each.state !== "retired")) ticked.delete(label);
    const headings = [["Label", "wraps"], ["State", "state"], ["Examples", "number wide"], ["Found", "number"], ["", "action"]];
    update(list, [labels, accuracy], () =>
      labels.length
        ? [table(headings, labels.map((each) => row(each, accuracy))), note("Found is the share of a label’s held-out examples that the champion gives it. Tick labels to change them.")]
        : empty("No model yet", h("a", { href: "#live" }, "Name your labels"), " to start one."),
    );
    toolbar.hidden = run.element.hidden = found.hidden = !labels.length;
    enable();
  }

  const groups = new Map();  // each is drawn once, so that it keeps its ticks
  const refreshSuggestions = async (answer) => update(found, pick(answer ?? (await ask("suggestions"))), (shown) => suggestions(shown, groups, refreshSuggestions));
  return () => Promise.all([refreshList(), run.refresh(), refreshSuggestions()]);
}

const pick = ({ state, cause, groups }) => ({ state, cause, groups });

function suggestions({ state, cause, groups }, drawn, refresh) {
  const look = h("button", { onclick: acting(async () => refresh(await ask("suggest", {}))) }, "Look for new topics");
  for (const each of groups ?? []) if (!drawn.has(each.group)) drawn.set(each.group, group(each, refresh));
  return card(
    "Suggested labels",
    state === "not asked" && note("Groups of recent documents that fit no label."),
    state === "looking" ? h("p", {}, "Reading recent documents… This can take a few minutes.") : h("div", {}, look),
    cause && h("p", { class: "bad" }, cause),
    groups?.length === 0 && h("p", {}, "No group of recent documents stands apart from the labels."),
    groups?.map((each) => (each.named ? h("p", { class: "group" }, `${each.words.slice(0, 4).join(", ")}: sent as ${each.named}. It is learnt at the next retraining.`) : drawn.get(each.group))),
  );
}

function group({ group, documents, earlier_share, later_share, nearest_label, words, members }, refresh) {
  const boxes = members.map(() => h("input", { type: "checkbox", checked: true, onchange: describe }));
  const name = h("input", { "aria-label": "Its label", placeholder: "Its label", maxlength: 200, oninput: describe });
  const kept = () => members.filter((_, place) => boxes[place].checked).map(([place]) => place);
  const send = h("button", {
    class: "primary",
    onclick: acting(async () => {
      toast(`${counted((await ask("name-group", { group, label: name.value.trim(), members: kept() })).sent, "correction")} sent`);
      await refresh();
    }),
  });

  function describe() {
    fill(send, `Send ${kept().length}`).disabled = !kept().length || !name.value.trim();
  }

  describe();
  return h(
    "div",
    { class: "group lines" },
    h("div", { class: "row wraps" }, words.map((word) => chip(word, "accent"))),
    note(`${counted(documents, "document")}, from ${percent(earlier_share, 1)} to ${percent(later_share, 1)} of recent traffic, and nearest to ${nearest_label}. Untick any that do not belong.`),
    h("ul", { class: "texts scrolls" }, members.map(([, text], place) => h("li", {}, h("label", { class: "row" }, boxes[place], h("span", { dir: "auto" }, text))))),
    h("div", { class: "row wraps" }, name, send),
  );
}
