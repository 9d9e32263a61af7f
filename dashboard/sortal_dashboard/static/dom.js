// Strings only ever become text nodes or attribute values, so no document or label can be taken for markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const drawn = new WeakMap();

// A part that has not changed is left alone, or its links and buttons would lose the focus every second.
export function update(part, data, draw) {
  if (drawn.get(part) !== JSON.stringify(data)) fill(part, draw(data));
  drawn.set(part, JSON.stringify(data));
}

export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);

export const note = (...children) => h("p", { class: "note" }, children);

export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), note(advice));

export const chip = (text, kind = "") => h("span", { class: `chip ${kind}`, title: text }, text);

export const stat = (name, value, detail) =>
  h("div", { class: "card stat" }, h("span", {}, name), h("strong", {}, value ?? "–"), h("small", {}, detail));

// A heading is a name, or a name and its column's class.
export function table(headings, rows) {
  const columns = headings.map((heading) => [heading].flat());
  const cells = (tag, values) => values.map((value, index) => h(tag, { class: columns[index][1] }, value));
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, cells("th", columns.map(([name]) => name)))),
    h("tbody", {}, rows.map((row) => h("tr", row.attributes ?? {}, cells("td", row.cells ?? row)))),
  );
}

export const meter = (share) => h("span", { class: "meter" }, h("i", { style: { width: `${100 * share}%` } }));

export const percent = (share, digits = 0) => (share == null ? "–" : `${(100 * share).toFixed(digits)}%`);

export const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds > 0 && seconds < 0.001) return `${count(1e6 * seconds)} µs`;
  if (seconds < 1) return `${count(1000 * seconds)} ms`;
  return seconds < 120 ? `${count(seconds)} s` : seconds < 7200 ? `${count(Math.round(seconds / 60))} min` : `${count(Math.round(seconds / 3600))} h`;
}

export const date = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");

export const labelsOf = (result) => result.labels ?? [result.label];

export const whyLink = ({ source, model }) => `#why?${new URLSearchParams({ ...source, model })}`;

let toastTimer;

export function toast(message, isError = false) {
  const box = fill(document.getElementById("toast"), message);
  box.className = isError ? "bad" : "";
  box.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), isError ? 8000 : 3500);
}
