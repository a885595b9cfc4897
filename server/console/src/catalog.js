// What the server says about its tables: names, columns, status and ingest rates.

import { get, path, query } from "./api.js";

/**
 * @import {Column} from "./values.js"
 * @typedef {{id: string, name: string, type: string}} TableName
 *   `id` has the type's suffix, so it picks one side of a hybrid table.
 * @typedef {TableName & {schema: any, config: any}} Table
 * @typedef {{name: string, isSystem: boolean, columns: Column[]}} Relation
 * @typedef {object} Partition
 * @property {string} stream
 * @property {number} partition
 * @property {number} keyGroup
 * @property {string} state
 * @property {string} position
 * @property {string?} committedPosition
 * @property {string?} endPosition
 * @property {number} records
 * @property {number?} lagRecords
 * @property {number?} lagMs
 * @property {string?} error
 * @typedef {object} Status
 * @property {string} state
 * @property {string[]} errors
 * @property {number} rows
 * @property {number} segments
 * @property {number} storedBytes
 * @property {number} memoryBytes
 * @property {number} rejectedRecords
 * @property {number} lateRows
 * @property {string[]} unreadFields
 * @property {Partition[]} partitions
 * @typedef {Status & {rates: [ms: number, perSecond: number][], lagRecords: number?, lagMs: number?}} LiveStatus
 */

const SYSTEM_TABLES = ["columns", "nodes", "partitions", "placement", "queries", "rejects", "segments"];
export const PUSH_LOG = "$push";
export const RATE_HISTORY_MS = 120_000;
/** Sources deliver in bursts, which a shorter window would show as noise. */
const RATE_WINDOW_MS = 3000;

/** @type {(name: string, type: string) => TableName} */
export function tableName(name, type) {
  const plain = name.replace(/_(REALTIME|OFFLINE)$/, "");
  return { id: `${plain}_${type}`, name: plain, type };
}

/** @type {(signal: AbortSignal) => Promise<TableName[]>} */
export async function listTables(signal) {
  const ofType = async (/** @type {string} */ type) => {
    /** @type {{tables: string[]}} */
    const { tables } = await get(`/tables?type=${type}`, signal);
    return tables.map((id) => tableName(id, type));
  };
  const tables = await Promise.all(["REALTIME", "OFFLINE"].map(ofType));
  return tables.flat().sort((a, b) => a.name.localeCompare(b.name));
}

/** @type {(id: string, signal: AbortSignal) => Promise<Table>} */
export async function loadTable(id, signal) {
  const [sides, schema] = await Promise.all([
    get(path`/tables/${id}`, signal),
    get(path`/tables/${id}/schema`, signal),
  ]);
  const type = sides.REALTIME ? "REALTIME" : "OFFLINE";
  return { ...tableName(sides[type].tableName, type), schema, config: sides[type] };
}

/** @type {(schema: any) => Column[]} */
export const columnsOf = (schema) =>
  ["dimension", "metric", "dateTime", "complex"]
    .flatMap((kind) => schema[`${kind}FieldSpecs`] ?? [])
    .map(({ name, dataType, singleValueField }) => ({
      name,
      type: singleValueField === false ? `${dataType}_ARRAY` : dataType,
    }));

/** @type {(config: any) => Record<string, string>[]} */
export const streamsOf = ({ ingestionConfig, tableIndexConfig }) =>
  ingestionConfig?.streamIngestionConfig?.streamConfigMaps ?? [tableIndexConfig?.streamConfigs ?? []].flat();

/** @type {Promise<Relation[]> | undefined} */
let systemRelations;

/** @type {(attempts: Promise<Relation>[]) => Promise<Relation[]>} */
const readable = async (attempts) =>
  (await Promise.allSettled(attempts)).flatMap((attempt) => (attempt.status === "fulfilled" ? [attempt.value] : []));

/**
 * All that this user can name in SQL.
 * @type {(signal: AbortSignal) => Promise<Relation[]>}
 */
export async function listRelations(signal) {
  const names = new Set((await listTables(signal)).map(({ name }) => name));
  const own = [...names].map(async (name) => {
    return { name, isSystem: false, columns: columnsOf(await get(path`/tables/${name}/schema`, signal)) };
  });
  systemRelations ??= readable(
    SYSTEM_TABLES.map(async (table) => {
      const name = `system.${table}`;
      return { name, isSystem: true, columns: (await query(`SELECT * FROM ${name} LIMIT 0`)).columns };
    }),
  );
  return (await Promise.all([readable(own), systemRelations])).flat();
}

/**
 * A partition that several key groups read counts once. But each group has a push log of its own.
 * @type {(partitions: Partition[], field: "records" | "lagRecords") => number}
 */
export function total(partitions, field) {
  const copies = Map.groupBy(
    partitions,
    ({ stream, partition, keyGroup }) => `${stream}/${stream === PUSH_LOG ? keyGroup : partition}`,
  ).values();
  return [...copies].reduce((sum, same) => sum + Math.max(...same.map((copy) => copy[field] ?? 0)), 0);
}

/** @type {Map<string, {ms: number, records: number, perSecond?: number}[]>} */
const samples = new Map();

/**
 * A table's status, with the rates seen between the calls so far.
 * @type {(id: string, signal: AbortSignal) => Promise<LiveStatus>}
 */
export async function liveStatus(id, signal) {
  /** @type {Status} */
  const status = await get(path`/tables/${id}/status`, signal);
  const { partitions } = status;
  const [ms, records] = [Date.now(), total(partitions, "records")];
  // A count that falls belongs to a table that has restarted.
  const kept = (samples.get(id) ?? []).filter((old) => ms - old.ms < RATE_HISTORY_MS && old.records <= records);
  const since = kept.findLast((old) => ms - old.ms >= RATE_WINDOW_MS) ?? kept.find((old) => ms - old.ms >= 500);
  kept.push({ ms, records, perSecond: since && ((records - since.records) * 1000) / (ms - since.ms) });
  samples.set(id, kept);
  const lagsMs = partitions.flatMap(({ lagMs }) => lagMs ?? []);
  return {
    ...status,
    rates: kept.flatMap(({ ms, perSecond }) => (perSecond === undefined ? [] : [[ms, perSecond]])),
    lagRecords: partitions.some(({ lagRecords }) => lagRecords === null) ? null : total(partitions, "lagRecords"),
    lagMs: lagsMs.length > 0 ? Math.max(...lagsMs) : null,
  };
}
