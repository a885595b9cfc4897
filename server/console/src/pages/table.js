// One table: its ingestion, columns, segments and rejects, and the controls of an operator.

import { get, path, post, records, request, sleep } from "../api.js";
import { PUSH_LOG, columnsOf, liveStatus, loadTable, streamsOf } from "../catalog.js";
import { lineChart } from "../chart.js";
import { fill, h, icon, patch } from "../dom.js";
import { quoteText } from "../sql.js";
import { may } from "../user.js";
import { bytes, count, counted, duration } from "../values.js";
import * as ui from "../widgets.js";
import { rejectsTab } from "./rejects.js";
import { currentRate, rateHistory, sizeTile } from "./tables.js";

/** @import {LiveStatus, Partition, Table} from "../catalog.js" */
/** @import {Child} from "../dom.js" */

const MOST_SEGMENTS = 500;

/** @type {(table: Table) => string} */
const rowsOf = ({ name, type }) => `table_name = ${quoteText(name)} AND table_type = ${quoteText(type)}`;

/** @type {(part: number, whole: number) => HTMLElement} */
const meter = (part, whole) =>
  h("span", { class: "meter" }, h("span", { style: { width: `${whole > 0 ? (part / whole) * 100 : 0}%` } }));

/** @type {(partitions: Partition[]) => HTMLElement} */
function partitionList(partitions) {
  const hasGroups = partitions.some(({ keyGroup }) => keyGroup > 0);
  const mostLag = partitions.reduce((most, { lagRecords }) => Math.max(most, lagRecords ?? 0), 0);
  const name = (/** @type {Partition} */ { stream, partition, keyGroup }) => [
    stream === PUSH_LOG ? "write API" : `${stream}/${partition}`,
    hasGroups && ui.chip(`group ${keyGroup}`),
  ];
  return ui.listing(partitions, [
    ["Partition", name],
    ["State", ({ state, error }) => [ui.stateBadge(state), error && h("p", { class: "prose" }, ui.sentence(error))]],
    ["Position", ({ position }) => position, "numeric"],
    ["Committed", ({ committedPosition }) => committedPosition ?? "–", "numeric"],
    ["End", ({ endPosition }) => endPosition ?? "–", "numeric"],
    [
      "Records behind",
      ({ lagRecords: lag }) =>
        lag === null ? "–" : [mostLag > 0 && meter(lag, mostLag), h("span", { class: "rate" }, count(lag))],
      "numeric",
    ],
    ["Lag", ({ lagMs }) => (lagMs === null ? "–" : duration(lagMs)), "numeric"],
  ]);
}

/** @type {(status: LiveStatus) => Child} */
function overview(status) {
  const { lagMs, lagRecords, unreadFields } = status;
  const [points, axis] = rateHistory(status);
  const notes = [
    status.errors.map((error) => ui.notice("bad", ui.sentence(error))),
    unreadFields.length > 0 && ui.notice("warn", "No column reads these source fields:", unreadFields.map(ui.chip)),
  ];
  const tiles = [
    ui.tile("Rows", count(status.rows), `in ${counted(status.segments, "segment")}`),
    ui.tile("Ingest", count(currentRate(status)), "records a second"),
    ui.tile(
      "Lag",
      lagMs === null ? "–" : duration(lagMs),
      lagRecords !== null && `${counted(lagRecords, "record")} behind`,
    ),
    sizeTile(status.storedBytes, status.memoryBytes),
    ui.tile("Rejects", count(status.rejectedRecords), `and ${counted(status.lateRows, "late row")}`),
  ];
  return [
    h("div", { class: "stack" }, notes),
    h("dl", { class: "tiles" }, tiles),
    ui.card("Records a second", lineChart("Records read each second", [{ name: "", points }], axis)),
    status.partitions.length > 0 && ui.card("Partitions", partitionList(status.partitions)),
  ];
}

/** @type {(table: Table, signal: AbortSignal) => Promise<Child>} */
async function columns(table, signal) {
  /** @type {{column_name: string, part: string, bytes: number}[]} */
  const parts = await records(
    `SELECT column_name, part, bytes FROM system.columns WHERE ${rowsOf(table)} ORDER BY part`,
    signal,
  );
  const partsByColumn = Map.groupBy(parts, (part) => part.column_name);
  const sized = columnsOf(table.schema).map((column) => {
    const own = partsByColumn.get(column.name) ?? [];
    const size = (/** @type {string} */ name) => own.find(({ part }) => part === name)?.bytes ?? 0;
    const indexes = own.filter(({ part }) => part !== "values" && part !== "consuming");
    return {
      ...column,
      values: size("values"),
      consuming: size("consuming"),
      indexes,
      total: own.reduce((sum, part) => sum + part.bytes, 0),
    };
  });
  const largest = Math.max(...sized.map(({ total }) => total));
  const keys = table.schema.primaryKeyColumns ?? [];
  const list = ui.listing(sized, [
    [
      "Column",
      ({ name }) => [
        h("span", { class: "name" }, name),
        keys.includes(name) && h("span", { class: "chip" }, icon("key"), "key"),
      ],
    ],
    ["Type", ({ type }) => type, "muted"],
    ["Values", ({ values }) => bytes(values), "numeric"],
    ["Indexes", ({ indexes }) => indexes.map((index) => ui.chip(`${index.part} · ${bytes(index.bytes)}`))],
    ["In memory", ({ consuming }) => bytes(consuming), "numeric"],
    ["Total", ({ total }) => [meter(total, largest), h("span", { class: "rate" }, bytes(total))], "numeric"],
  ]);
  return h("div", { class: "card" }, list);
}

/** @type {(table: Table, signal: AbortSignal) => Promise<Child>} */
async function segments(table, signal) {
  const order = `ORDER BY sealed, bytes DESC, segment_name LIMIT ${MOST_SEGMENTS}`;
  const found = await records(`SELECT * FROM system.segments WHERE ${rowsOf(table)} ${order}`, signal);
  if (found.length === 0) return h("div", { class: "card" }, ui.empty("No segments", "The first row starts one."));
  const list = ui.listing(found, [
    ["Segment", (segment) => segment.segment_name],
    ["State", ({ sealed }) => ui.stateBadge(sealed ? "sealed" : "consuming")],
    ["Stored rows", (segment) => count(segment.stored_rows), "numeric"],
    [
      "Live rows",
      (segment) => [
        meter(segment.live_rows, segment.stored_rows),
        h("span", { class: "rate" }, count(segment.live_rows)),
      ],
      "numeric",
    ],
    ["Tombstones", (segment) => count(segment.tombstones), "numeric"],
    ["Size", (segment) => bytes(segment.bytes), "numeric"],
  ]);
  const more =
    found.length === MOST_SEGMENTS &&
    ui.notice("plain", ui.sentence(`these are the ${MOST_SEGMENTS} largest; \`system.segments\` has all`));
  return [h("div", { class: "card" }, list), more];
}

/** @type {(route: string, isDone: (job: any) => boolean) => Promise<void>} */
async function awaitJob(route, isDone) {
  while (!isDone(await get(route))) await sleep(250);
}

/** @type {(table: Table) => Promise<void>} */
async function commit({ id, name }) {
  const { forceCommitJobId } = await post(path`/tables/${id}/forceCommit`);
  await awaitJob(
    path`/tables/forceCommitStatus/${forceCommitJobId}`,
    (job) => job.numberOfSegmentsYetToBeCommitted === 0,
  );
  ui.announce(`Committed ${name}.`);
}

/** @type {(table: Table) => Promise<void>} */
async function reload({ id, name }) {
  const { reloadJobId } = JSON.parse((await post(path`/segments/${id}/reload`)).status)[id];
  await awaitJob(path`/segments/segmentReloadStatus/${reloadJobId}`, (job) => job.status === "COMPLETED");
  ui.announce(`Reloaded ${name}.`);
}

/** @type {(table: Table) => void} */
function confirmDrop({ id, name }) {
  const [typed, errors] = [h("input", { autofocus: true, autocomplete: "off" }), h("div")];
  const onsubmit = ui.action(async () => {
    if (typed.value !== name) throw new Error(`type \`${name}\` to go on`);
    await request("DELETE", path`/tables/${id}`);
    ui.announce(`Dropped ${name}.`);
    location.hash = "#/tables";
  }, errors);
  const drop = ui.button("Drop table", "trash", { class: "danger", type: "submit" });
  const form = h(
    "form",
    { class: "stack", onsubmit },
    ui.field("The table's name", typed),
    errors,
    h("footer", { class: "row" }, drop),
  );
  ui.openDialog(`Drop ${name}?`, h("p", {}, "This deletes its rows for good. The schema stays."), form);
}

/** @type {(table: Table) => string} */
function describe({ config }) {
  const streams = streamsOf(config).map(
    (stream) => stream[`stream.${stream.streamType}.topic.name`] ?? stream.streamType,
  );

  return streams.length > 0 ? `Reads ${streams.join(", ")}.` : "Takes rows from imports and the write API.";
}

/** @type {(signal: AbortSignal, name: string, tab?: string) => Promise<HTMLElement>} */
export async function tablePage(signal, name, tab) {
  const table = await loadTable(name, signal);
  const [badge, panel, pauseLabel] = [h("span"), h("div", { role: "tabpanel" }), h("span", { class: "row" })];
  let isPaused = false;

  const refresh = async () => {
    const [status, pause] = await Promise.all([
      liveStatus(table.id, signal),
      get(path`/tables/${table.id}/pauseStatus`, signal),
    ]);
    isPaused = pause.pauseFlag;
    patch(badge, ui.stateBadge(status.state));
    patch(pauseLabel, isPaused ? [icon("play"), "Resume"] : [icon("pause"), "Pause"]);
    return status;
  };
  const togglePause = async () => {
    await post(path`/tables/${table.id}/${isPaused ? "resumeConsumption" : "pauseConsumption"}`);
    await refresh();
  };

  /** @type {Record<string, (signal: AbortSignal) => Child>} */
  const panels = {
    Overview: (signal) => ui.live(1000, signal, async () => overview(await refresh())),
    Columns: (signal) => ui.live(5000, signal, () => refresh().then(() => columns(table, signal))),
    Segments: (signal) => ui.live(3000, signal, () => refresh().then(() => segments(table, signal))),
    Rejects: (signal) => rejectsTab(table, refresh, signal),
  };
  let shown = new AbortController();
  const show = (/** @type {string} */ name) => {
    shown.abort();
    shown = new AbortController();
    history.replaceState(null, "", `#/tables/${table.id}/${name.toLowerCase()}`);
    fill(panel, panels[name](AbortSignal.any([signal, shown.signal])));
  };
  const first = Object.keys(panels).find((name) => name.toLowerCase() === tab) ?? "Overview";
  await refresh();
  show(first);

  const controls = may("admin", table.name) && [
    streamsOf(table.config).length > 0 &&
      h("button", { class: "button", type: "button", onclick: ui.action(togglePause) }, pauseLabel),
    ui.button("Commit", "commit", {
      title: "Make all that is consumed durable",
      onclick: ui.action(() => commit(table)),
    }),
    ui.button("Reload", "reload", {
      title: "Apply new indexes to stored segments",
      onclick: ui.action(() => reload(table)),
    }),
    may("admin") && ui.button("Edit", "edit", { href: `#/tables/${table.id}/edit` }),
    ui.button("Drop", "trash", { onclick: () => confirmDrop(table) }),
  ];
  const query = ui.button("Query", "query", { class: "primary", href: `#/query/${table.name}` });
  return h(
    "div",
    { class: "page", "data-title": table.name },
    ui.pageHeader([table.name, badge], describe(table), controls, query),
    ui.tabs(Object.keys(panels), first, show),
    panel,
  );
}
