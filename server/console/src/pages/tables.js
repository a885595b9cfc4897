// Every table at a glance.

import { RATE_HISTORY_MS, listTables, liveStatus } from "../catalog.js";
import { sparkline } from "../chart.js";
import { h } from "../dom.js";
import { may } from "../user.js";
import { bytes, count, duration } from "../values.js";
import { button, chip, empty, listing, live, pageHeader, stateBadge, tile } from "../widgets.js";

/** @import {LiveStatus, TableName} from "../catalog.js" */
/** @import {Axis, Point} from "../chart.js" */
/** @typedef {LiveStatus & TableName} Row */

/** @type {(status: LiveStatus) => number} */
export const currentRate = ({ rates }) => rates.at(-1)?.[1] ?? 0;

/**
 * The rates seen so far, and an axis that grows with them.
 * @type {(status: LiveStatus) => [Point[], Axis]}
 */
export function rateHistory({ rates }) {
  const to = rates.at(-1)?.[0] ?? Date.now();
  const from = Math.min(rates[0]?.[0] ?? to, to - RATE_HISTORY_MS / 12);
  const label = (/** @type {number} */ ms) => (ms === to ? "now" : `${Math.round((to - ms) / 1000)} s ago`);
  return [rates.map(([x, y]) => ({ x, y })), { from, to, label }];
}

/** @type {(stored: number, inMemory: number) => HTMLElement} */
export const sizeTile = (stored, inMemory) =>
  tile("Size", bytes(stored + inMemory), `${bytes(inMemory)} of it in memory`);

/** @type {(tables: Row[]) => HTMLElement} */
function totals(tables) {
  const sum = (/** @type {(table: Row) => number} */ of) => tables.reduce((sum, table) => sum + of(table), 0);
  const unhealthy = tables.filter(({ state }) => state === "UNHEALTHY").length;
  return h(
    "dl",
    { class: "tiles" },
    tile("Tables", count(tables.length), `${unhealthy || "none"} unhealthy`),
    tile("Rows", count(sum(({ rows }) => rows)), "visible to queries"),
    tile("Ingest", count(sum(currentRate)), "records a second"),
    sizeTile(
      sum(({ storedBytes }) => storedBytes),
      sum(({ memoryBytes }) => memoryBytes),
    ),
  );
}

/** @type {(tables: Row[]) => HTMLElement} */
const tableList = (tables) =>
  listing(tables, [
    [
      "Table",
      ({ id, name, type }) => [
        h("a", { class: "name", href: `#/tables/${id}` }, name),
        type === "OFFLINE" && chip("offline"),
      ],
    ],
    ["State", ({ state }) => stateBadge(state)],
    ["Rows", ({ rows }) => count(rows), "numeric"],
    [
      "Records a second",
      (table) => [sparkline(...rateHistory(table)), h("span", { class: "rate" }, count(currentRate(table)))],
      "numeric",
    ],
    ["Lag", ({ lagMs }) => (lagMs === null ? "–" : duration(lagMs)), "numeric"],
    ["Size", ({ storedBytes, memoryBytes }) => bytes(storedBytes + memoryBytes), "numeric"],
    [
      "Rejects",
      ({ id, rejectedRecords }) =>
        rejectedRecords > 0 ? h("a", { href: `#/tables/${id}/rejects` }, count(rejectedRecords)) : "0",
      "numeric",
    ],
  ]);

/** @type {(signal: AbortSignal) => HTMLElement} */
export function tablesPage(signal) {
  const draw = async () => {
    const readable = (await listTables(signal)).filter(({ name }) => may("read", name));
    const tables = await Promise.all(
      readable.map(async (table) => ({ ...(await liveStatus(table.id, signal)), ...table })),
    );
    if (tables.length > 0) return [totals(tables), h("div", { class: "card" }, tableList(tables))];
    const hint = may("admin")
      ? "Point Gamay at a topic, or paste a few rows, and it drafts the table for you."
      : "None that you may read.";
    return h("div", { class: "card" }, empty("No tables yet", hint));
  };
  const create = may("admin") && button("New table", "plus", { class: "primary", href: "#/new" });
  return h(
    "div",
    { class: "page" },
    pageHeader("Tables", "What is arriving, as it arrives.", create),
    live(2000, signal, draw),
  );
}
