// A query's result as a table, a chart, scan statistics and a plan.

import { fill, h } from "../dom.js";
import { grid } from "../grid.js";
import { count, counted, duration, exactText, toCsv } from "../values.js";
import { action, button, failure, tabs, tile } from "../widgets.js";
import { resultChart } from "./result-chart.js";

/** @import {Result} from "../api.js" */
/** @import {Child} from "../dom.js" */
/** @typedef {(how: "PLAN FOR" | "ANALYZE") => Promise<Result>} Explain */

/** The next result opens as the last one was left. */
let lastTab = "Table";

/** @type {(result: Result) => HTMLElement} */
function statistics({ statistics: of }) {
  return h(
    "dl",
    { class: "tiles padded" },
    tile("Time", duration(of.timeUsedMs), "on the server"),
    tile("CPU", duration(of.realtimeThreadCpuTimeNs / 1e6), "over all threads"),
    tile("Rows matched", count(of.numDocsScanned), `of ${count(of.totalDocs)} stored`),
    tile("Values filtered", count(of.numEntriesScannedInFilter), "that no index answered"),
    tile("Values read", count(of.numEntriesScannedPostFilter), "after the filter"),
    tile(
      "Segments read",
      count(of.numSegmentsProcessed),
      `of ${count(of.numSegmentsQueried)}; ${count(of.numSegmentsPrunedByServer)} pruned`,
    ),
  );
}

/** @type {(plan: Result) => HTMLElement} */
function operatorTree({ rows }) {
  const byParent = Map.groupBy(rows, ([, , parent]) => parent);
  /** @type {(parent: unknown) => HTMLElement} */
  const below = (parent) => {
    const operators = (byParent.get(/** @type {number} */ (parent)) ?? []).map(([operator, id]) => {
      const [, name, details, metrics] = /^([^:]*):? ?(.*?)(?:,? ?metrics=\[(.*)\])?$/s.exec(exactText(operator)) ?? [];
      const [, made, time] = /output_rows=([^,]*), elapsed_compute=([^,]*)/.exec(metrics ?? "") ?? [];
      const heading = h(
        "div",
        { class: "row" },
        h("strong", {}, name),
        made && h("span", { class: "chip", title: metrics }, `${made} rows · ${time}`),
      );
      return h(
        "li",
        {},
        h("div", { class: "operator" }, heading, details && h("samp", {}, details)),
        byParent.has(id) && below(id),
      );
    });
    return h("ul", {}, operators);
  };
  return below(0);
}

/**
 * With `explain`, it offers to run the query and time each operator.
 * @type {(plan: Result, explain?: Explain) => HTMLElement}
 */
export function planResults(plan, explain) {
  const tree = h("div", { class: "plan" }, operatorTree(plan));
  const analyze = explain && action(async () => fill(tree, operatorTree(await explain("ANALYZE"))));
  const offer =
    analyze &&
    h(
      "div",
      { class: "row" },
      button("Analyze", "play", { onclick: analyze }),
      h("span", { class: "muted" }, "Runs the query, and adds each operator's rows and time."),
    );
  return h("div", { class: "stack padded" }, tree, offer);
}

/** @type {(result: Result) => void} */
function download(result) {
  const href = URL.createObjectURL(toCsv(result));
  h("a", { href, download: "result.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @type {(result: Result, explain: Explain) => Child} */
export function results(result, explain) {
  /** @type {Record<string, () => HTMLElement>} */
  const panels = {
    Table: () => grid(result),
    Chart: () => resultChart(result),
    Statistics: () => statistics(result),
    Plan: () => {
      const box = h("div");
      explain("PLAN FOR")
        .then((plan) => planResults(plan, explain), failure)
        .then((content) => fill(box, content));
      return box;
    },
  };
  const panel = h("div", { role: "tabpanel" }, panels[lastTab]());
  const summary = `${counted(result.rows.length, "row")} in ${duration(Math.max(1, result.statistics.timeUsedMs))}`;
  const header = h(
    "header",
    { class: "row" },
    tabs(Object.keys(panels), lastTab, (name) => fill(panel, panels[(lastTab = name)]())),
    h("span", { class: "muted", role: "status" }, summary),
    button("CSV", "download", { class: "quiet", "aria-label": "Download CSV", onclick: () => download(result) }),
  );
  return [header, panel];
}
