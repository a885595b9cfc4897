// Turns a query's rows into a chart, with a first guess at the columns that the user can change.

import { MOST_SERIES, barChart, lineChart } from "../chart.js";
import { fill, h } from "../dom.js";
import { approximate, count, exactText, isNumeric } from "../values.js";
import { empty, field, notice, select } from "../widgets.js";

/** @import {Axis, Series} from "../chart.js" */
/** @import {Child} from "../dom.js" */
/** @import {Column, Rows, Value} from "../values.js" */

const MOST_ROWS = { bars: 200, lines: 10_000 };
const DAY_MS = 86_400_000;
const NONE = -1;

/** @type {(value: Value) => string} */
const labelOf = (value) => (value === null ? "NULL" : exactText(value));

/**
 * Time functions give LONGs, so one that reads as milliseconds between 2001 and 2096 is labelled as a time.
 * @type {(result: Rows, at: number) => boolean}
 */
const isTime = ({ columns, rows }, at) =>
  columns[at].type === "TIMESTAMP" ||
  (columns[at].type === "LONG" &&
    rows.every(({ [at]: ms }) => ms === null || (typeof ms === "number" && ms > 1e12 && ms < 4e12)));

/** @type {(value: Value, column: Column) => number} */
const placeOf = (value, { type }) =>
  type === "TIMESTAMP" ? Date.parse(`${exactText(value).replace(" ", "T")}Z`) : approximate(value);

/** @type {(ms: number) => string} */
const utc = (ms) => new Date(ms).toJSON()?.replace("T", " ") ?? String(ms);

/** @type {(result: Rows, at: number, series: Series[]) => Axis} */
function axisOf(result, at, series) {
  const places = series.flatMap(({ points }) => points.map(({ x }) => x));
  const [from, to] = [Math.min(...places), Math.max(...places)];
  if (isTime(result, at)) {
    const [start, end] = to - from > 8 * DAY_MS ? [0, 10] : to - from > DAY_MS / 24 ? [5, 16] : [11, 19];
    return { from, to, label: (ms) => utc(ms).slice(start, end) };
  }
  if (isNumeric(result.columns[at]))
    return { from, to, label: (x) => x.toLocaleString("en", { maximumSignificantDigits: 6 }) };
  const labels = new Map(series.flatMap(({ points }) => points.map(({ x, label }) => [x, label])));
  return { from, to, label: (x) => labels.get(Math.round(x)) ?? "" };
}

/** @type {(result: Rows, kind: keyof typeof MOST_ROWS, x: number, y: number, split: number) => Child} */
function draw(result, kind, x, y, split) {
  const { columns } = result;
  const rows = result.rows.slice(0, MOST_ROWS[kind]);
  const isOverTime = isTime(result, x);
  const isContinuous = kind === "lines" && (isOverTime || isNumeric(columns[x]));
  const order = new Map([...new Set(rows.map((row) => labelOf(row[x])))].map((label, at) => [label, at]));
  const pointOf = (/** @type {Value[]} */ row) => ({
    x: isContinuous ? placeOf(row[x], columns[x]) : (order.get(labelOf(row[x])) ?? 0),
    y: approximate(row[y]),
    label: isOverTime && typeof row[x] === "number" ? utc(row[x]) : labelOf(row[x]),
    text: labelOf(row[y]),
  });
  const groups = Map.groupBy(rows, (row) => (split === NONE ? columns[y].name : labelOf(row[split])));
  const series = [...groups].slice(0, MOST_SERIES).map(([name, rows]) => {
    const points = rows.map(pointOf).filter(({ x, y }) => Number.isFinite(x) && Number.isFinite(y));
    return { name, points: points.sort((a, b) => a.x - b.x) };
  });
  const drawn = series.reduce((sum, { points }) => sum + points.length, 0);
  if (drawn === 0) return empty("Nothing to draw");
  const title = `${columns[y].name} by ${columns[x].name}`;
  const limits = `A chart takes ${count(MOST_ROWS[kind])} rows and ${MOST_SERIES} series, and leaves out NULL.`;
  return [
    drawn < result.rows.length &&
      notice("warn", `This shows ${count(drawn)} of ${count(result.rows.length)} rows. ${limits}`),
    kind === "bars" ? barChart(title, series) : lineChart(title, series, axisOf(result, x, series)),
  ];
}

/** @type {(result: Rows) => HTMLElement} */
export function resultChart(result) {
  const { columns } = result;
  /** @type {[number, string][]} */
  const all = columns.map(({ name }, at) => [at, name]);
  const numeric = all.filter(([at]) => isNumeric(columns[at]));
  if (numeric.length === 0) return empty("Nothing to draw", "A chart needs a numeric column.");

  const texts = all.map(([at]) => at).filter((at) => columns[at].type === "STRING");
  const time = columns.findIndex((_, at) => isTime(result, at));
  const firstX = time === NONE ? (texts[0] ?? 0) : time;
  const repeats = new Set(result.rows.map((row) => labelOf(row[firstX]))).size < result.rows.length;
  const kind = select(
    [
      ["bars", "Bars"],
      ["lines", "Lines"],
    ],
    time === NONE ? "bars" : "lines",
  );
  const x = select(all, firstX);
  const y = select(numeric, numeric.find(([at]) => at !== firstX)?.[0]);
  const split = select([[NONE, "Nothing"], ...all], repeats ? texts.find((at) => at !== firstX) : NONE);

  const canvas = h("div", { class: "stack canvas" });
  const onchange = () =>
    fill(canvas, draw(result, kind.value === "bars" ? "bars" : "lines", +x.value, +y.value, +split.value));
  onchange();
  const choices = h(
    "div",
    { class: "row choices", onchange },
    field("Draw", kind),
    field("Of", y),
    field("By", x),
    field("Split by", split),
  );
  return h("div", { class: "stack padded result-chart" }, choices, canvas);
}
