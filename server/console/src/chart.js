// Draws lines and bars. Positions are percentages, so a chart follows its box with no script.

import { fill, h, svg } from "./dom.js";

/** @typedef {{x: number, y: number, label?: string, text?: string}} Point `label` and `text` are the exact x and y. */
/** @typedef {{name: string, points: Point[]}} Series */
/** @typedef {{from: number, to: number, label: (x: number) => string}} Axis */

export const MOST_SERIES = 8;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(at: number) => Record<string, string>} */
const colour = (at) => ({ "--series": `var(--series-${at + 1})` });

/** @type {(series: Series[]) => [low: number, high: number]} */
const extent = (series) =>
  series.flatMap(({ points }) => points).reduce(([low, high], { y }) => [Math.min(low, y), Math.max(high, y)], [0, 0]);

/** @type {(value: number, from: number, to: number) => number} */
const percent = (value, from, to) => (to === from ? 50 : ((value - from) / (to - from)) * 100);

/**
 * Round numbers that span the values and zero.
 * @type {(series: Series[]) => number[]}
 */
function ticksOf(series) {
  const [low, high] = extent(series);
  const rough = high / 4 - low / 4 || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 2.5, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(Math.ceil(high / step) - first, 1) + 1 }, (_, at) => (first + at) * step);
}

/** @type {(points: Point[], x: Axis, low: number, high: number, isFilled: boolean) => SVGElement[]} */
function curve(points, x, low, high, isFilled) {
  if (points.length === 0) return [];
  const across = points.map((point) => percent(point.x, x.from, x.to).toFixed(2));
  // A line of no length still gets its round ends, which shows a lone point.
  const d = `M${points.map(({ y }, at) => `${across[at]} ${percent(y, high, low).toFixed(2)}`).join("L")}h0`;
  const area = svg("path", { class: "area", d: `${d}V${percent(0, high, low)}H${across[0]}z` });
  return [...(isFilled ? [area] : []), svg("path", { class: "line", d })];
}

/** @type {(series: Series[], x: Axis, low: number, high: number) => SVGElement} */
const curves = (series, x, low, high) =>
  svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
    series.map(({ points }, at) => svg("g", { style: colour(at) }, curve(points, x, low, high, series.length === 1))),
  );

/** @type {(series: Series[]) => HTMLElement | false} */
const legend = (series) =>
  series.length > 1 &&
  h(
    "ul",
    { class: "legend" },
    series.map(({ name }, at) => h("li", { style: colour(at) }, name)),
  );

/** @type {(points: Point[], x: Axis) => HTMLElement} */
export function sparkline(points, x) {
  const series = [{ name: "", points }];
  return h("span", { class: "sparkline" }, curves(series, x, 0, extent(series)[1] * 1.2 || 1));
}

/**
 * Lists the values nearest to the pointer.
 * @type {(series: Series[], x: Axis) => HTMLElement}
 */
function readout(series, x) {
  const [rule, points] = [h("div", { class: "rule" }), series.flatMap(({ points }) => points)];
  const onpointermove = (/** @type {PointerEvent} */ { clientX }) => {
    const { left, width } = layer.getBoundingClientRect();
    const wanted = x.from + ((clientX - left) / width) * (x.to - x.from);
    const nearest = points.reduce((a, b) => (Math.abs(a.x - wanted) <= Math.abs(b.x - wanted) ? a : b));
    const values = series.map(({ name, points }, at) => {
      const point = points.find((point) => point.x === nearest.x);
      return point && h("li", { style: colour(at) }, name, h("b", {}, point.text));
    });
    const place = percent(nearest.x, x.from, x.to);
    rule.style.left = `${place}%`;
    fill(
      rule,
      h("div", { class: place > 50 ? "before" : "after" }, nearest.label, h("ul", { class: "legend" }, values)),
    );
  };
  const layer = h("div", { class: "readout", onpointermove }, rule);
  return layer;
}

/**
 * Each series must be in the order of x.
 * @type {(title: string, series: Series[], x: Axis) => HTMLElement}
 */
export function lineChart(title, series, x) {
  const ticks = ticksOf(series);
  const [low, high] = [ticks[0], ticks[ticks.length - 1]];
  const rules = ticks.map((tick) =>
    h("div", { class: "tick", style: { top: `${percent(tick, high, low)}%` } }, h("span", {}, compact.format(tick))),
  );
  const labels = (x.from === x.to ? [0.5] : [0, 0.25, 0.5, 0.75, 1]).map((share) =>
    h("span", { class: "mark", style: { "--at": `${share * 100}%` } }, x.label(x.from + share * (x.to - x.from))),
  );
  const hasTexts = series[0].points[0]?.text !== undefined;
  const plot = h("div", { class: "plot" }, rules, curves(series, x, low, high), labels, hasTexts && readout(series, x));
  return h("figure", { class: "lines", role: "img", "aria-label": title }, legend(series), plot);
}

/**
 * A bar for each point, grouped by label.
 * @type {(title: string, series: Series[]) => HTMLElement}
 */
export function barChart(title, series) {
  const [low, high] = extent(series);
  const all = series.flatMap(({ points }, at) => points.map((point) => ({ ...point, at })));
  const groups = Map.groupBy(
    all.sort((a, b) => a.x - b.x),
    ({ label }) => label,
  );
  const rows = [...groups].map(([label, points]) => {
    const bars = points.map(({ y, text, at }) => {
      const [start, end] = [Math.min(y, 0), Math.max(y, 0)].map((edge) => percent(edge, low, high));
      const style = { ...colour(at), "margin-left": `${start}%`, width: `${end - start}%` };
      return h("div", { class: "bar", style }, h("span", {}, text));
    });
    return [h("dt", { title: label }, label), h("dd", {}, bars)];
  });
  return h("figure", { class: "bars", "aria-label": title }, legend(series), h("dl", {}, rows));
}
