import { h, svg } from "./dom.js";

const LEFT = 46, RIGHT = 14, TOP = 20, BOTTOM = 24;

export const colour = (index) => `var(--series-${index})`;

export const legend = (entries) =>
  h("div", { class: "legend" }, entries.map(([name, fill, figure]) => h("span", {}, h("i", { style: { background: fill } }), name, figure && h("b", {}, figure))));

// Drawn at the width that it gets, so that text keeps its size on a phone.
// An axis is { low, high, format, ticks }; `draw` gets the two scales.
export function chart({ name, height = 190, x, y, draw }) {
  const box = h("div", { class: "chart", style: { height: `${height}px` } });
  const observer = new ResizeObserver(([{ contentRect: { width } }]) => {
    if (!box.isConnected) return observer.disconnect();
    const toX = (value) => LEFT + ((value - x.low) / (x.high - x.low || 1)) * (width - LEFT - RIGHT);
    const toY = (value) => height - BOTTOM - ((value - y.low) / (y.high - y.low || 1)) * (height - TOP - BOTTOM);
    const across = x.ticks ?? spread(x, width < 480 ? 2 : 4);
    const anchor = (value) => (value === x.high ? "end" : "middle");
    box.replaceChildren(svg(
      "svg",
      { width, height, role: "img", "aria-label": name },
      spread(y, 2).map((value) => [
        svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: toY(value), y2: toY(value) }),
        svg("text", { x: LEFT - 7, y: toY(value) + 4, "text-anchor": "end" }, y.format(value)),
      ]),
      across.map((value) => svg("text", { x: toX(value), y: height - 6, "text-anchor": anchor(value) }, x.format(value))),
      draw(toX, toY),
    ));
  });
  observer.observe(box);
  return box;
}

const spread = ({ low, high }, parts) => Array.from({ length: parts + 1 }, (_, step) => low + ((high - low) * step) / parts);

export function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}

export const line = (points, stroke) => [
  svg("polyline", { class: "line", points: points.join(" "), style: { stroke } }),
  points.length <= 15 && points.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5, style: { fill: stroke } })),
];

export const marker = (x, toY, y, text) => [
  svg("line", { class: "marker", x1: x, x2: x, y1: toY(y.high) - 4, y2: toY(y.low) }),
  svg("text", { class: "strong", x, y: toY(y.high) - 8, "text-anchor": "middle" }, text),
];
