// The documents in a reviewer's hand, and the acts that the server has yet to confirm.
//
// An act changes the hand at once, so a key always applies to what is on the screen. It then waits in the
// browser's storage, under a key of its own, until the server has saved or refused it.
import { fill, toast } from "./dom.js";
import { ask } from "./server.js";

const RETRY_MS = 1000, PATIENCE_MS = 20_000, ACTS_AT_ONCE = 100, MOST_SKIPPED = 2000;
const ACT = "act ";

const newKey = () => Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
const stored = (name, otherwise) => JSON.parse(localStorage.getItem(name)) ?? otherwise;
const store = (name, value) => localStorage.setItem(name, JSON.stringify(value));

const seat = newKey();
const outbox = Object.keys(localStorage).filter((name) => name.startsWith(ACT)).map((name) => stored(name)).sort((a, b) => a.order - b.order);
const mine = [];  // this tab's decisions, each with its document
let exchanging, goAgain, lastOrder = 0;

export const desk = {
  hand: [],  // the first is on the screen
  queue: null,  // that it draws from, while the review page is open
  latest: null,  // the server's last answer
  refused: [],
  onchange: () => {},
  get unsaved() { return outbox; },
};

if (!stored("reviewer")) store("reviewer", `reviewer ${seat.slice(0, 4)}`);
export const reviewer = () => stored("reviewer");
export const rename = (name) => store("reviewer", name);

function act(fields) {
  const made = { key: newKey(), order: (lastOrder = Math.max(lastOrder + 1, Date.now())), reviewer: reviewer(), ...fields };
  store(ACT + made.key, made);
  outbox.push(made);
  return made;
}

function changed() {
  desk.onchange();
  sync().catch(() => {});  // the banner says why, and it is tried again
}

export function decide(labels) {
  const item = desk.hand.shift(), { source, id, model } = item.result;
  const { key } = act({ act: "decide", document: item.key, source, id, model, labels, several: Boolean(item.result.labels), given: item.given, at_random: item.at_random });
  mine.push({ key, item });
  changed();
}

export function skip() {
  store("skipped", [...stored("skipped", []), desk.hand.shift().key].slice(-MOST_SKIPPED));
  changed();
}

export function bringBackSkipped() {
  store("skipped", []);
  changed();
}

const isUndone = (key) => outbox.some(({ undoes }) => undoes === key);

function takeBack(key, item) {
  const place = mine.findIndex((each) => each.key === key);
  if (place >= 0) mine.splice(place, 1);
  act({ act: "undo", document: item.key, source: item.result.source, id: item.result.id, undoes: key });
  desk.hand = [item, ...desk.hand.filter((each) => each.key !== item.key)];
  changed();
}

// Any decision of the history. Nothing is in hand until its document has come, so that no key can reach another.
export async function reopen(find) {
  desk.isFetching = true;
  desk.onchange();
  try {
    const decision = await find();
    if (!decision) return toast("There is nothing of yours to undo.");
    const { item } = mine.find(({ key }) => key === decision.key) ?? (await ask("reopen", decision));
    if (!isUndone(decision.key)) takeBack(decision.key, item);
  } catch (error) {
    toast(error.message, true);
  } finally {
    desk.isFetching = false;
    desk.onchange();
  }
}

export function undo() {
  if (desk.isFetching) return toast("Still fetching the last one.", true);
  if (mine.length) return takeBack(mine.at(-1).key, mine.at(-1).item);
  // From before this tab was opened.
  return reopen(async () => {
    await sync();
    if (outbox.length) throw new Error("Some decisions are not saved yet, so nothing was undone.");
    return (await ask("history", { reviewer: reviewer(), most: 1 })).decisions[0];
  });
}

export function drawFrom(queue) {
  if (queue && queue !== desk.drewFrom) desk.hand = [];
  desk.drewFrom = queue ?? desk.drewFrom;
  desk.queue = queue;
}

// One request at a time, so that answers come in the order of the acts.
export function sync() {
  goAgain = true;
  exchanging ??= (async () => {
    try {
      while (goAgain) await exchange();
    } finally {
      exchanging = null;
    }
  })();
  return exchanging;
}

async function exchange() {
  goAgain = false;
  const { queue } = desk, keysOf = (items) => items.map(({ key }) => key);
  const turn = { seat, queue, acts: outbox.slice(0, ACTS_AT_ONCE), holding: keysOf(desk.hand), saving: outbox.map((each) => each.document), skipped: stored("skipped", []) };
  const answer = await ask("review", turn, { signal: AbortSignal.timeout(PATIENCE_MS) });
  for (const [key, refusal] of Object.entries(answer.done)) settle(key, refusal);
  // Whatever has been acted on since the request left, the answer knows nothing of.
  const busy = new Set([...outbox.map((each) => each.document), ...stored("skipped", []).filter((key) => !turn.skipped.includes(key))]);
  const [shown] = desk.hand, held = keysOf(desk.hand);
  const kept = desk.hand.filter(({ key }) => busy.has(key) || !answer.gone.includes(key));
  const added = queue === desk.queue ? answer.items.filter(({ key }) => !held.includes(key) && !busy.has(key)) : [];
  desk.hand = [...kept, ...added].filter(({ key }, place) => place < answer.most || !queue || busy.has(key));
  goAgain ||= kept.length > desk.hand.length;  // so that another can have them
  desk.latest = answer;
  desk.onchange(shown && shown !== desk.hand[0]);
}

function settle(key, refusal) {
  const [done] = outbox.splice(outbox.findIndex((each) => each.key === key), 1);
  localStorage.removeItem(ACT + key);
  const place = mine.findIndex((each) => each.key === key);
  if (!refusal) return done.act === "decide" && !isUndone(key) && toast(`Sent: ${done.labels.join(", ") || "no label"}`);
  const [own] = place >= 0 ? mine.splice(place, 1) : [];
  const what = `${done.act === "undo" ? "Not undone" : "Not saved"}, “${(own?.item.text ?? done.id).slice(0, 60)}”: ${refusal}`;
  desk.refused.push(what);
  toast(what, true);
}

// On every page, for as long as anything is unsaved.
setInterval(() => {
  const isLate = outbox.length > 0 && Date.now() - outbox[0].order > 2 * RETRY_MS;
  fill(document.getElementById("unsaved"), `${outbox.length} unsaved`).hidden = !isLate;
  if (outbox.length && !exchanging) sync().catch(() => {});
}, RETRY_MS);

addEventListener("pagehide", () => {
  if (desk.latest) ask("review", { seat, queue: null, saving: outbox.map((each) => each.document) }, { keepalive: true }).catch(() => {});
});
