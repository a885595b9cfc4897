// Calls the HTTP API of the server that sent this page.

import { bytes, parseJson } from "./values.js";

/** @import {Rows} from "./values.js" */
/** @typedef {{body?: BodyInit, headers?: Record<string, string>, signal?: AbortSignal}} Options */
/** @typedef {Rows & {statistics: Record<string, number>}} Result */

/** A larger reply would freeze the page. */
const MAX_REPLY_BYTES = 32 * 1024 * 1024;
const AUTHORIZATION = "gamay.authorization";

/** Fires `refused` when the server wants other credentials. */
export const credentials = new EventTarget();

/**
 * Kept until the tab closes.
 * @type {(header: string | null) => void}
 */
export const setAuthorization = (header) =>
  header ? sessionStorage.setItem(AUTHORIZATION, header) : sessionStorage.removeItem(AUTHORIZATION);

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if no reply came
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export class QueryError extends Error {
  /** @param {{message: string, line?: number, column?: number}} exception */
  constructor({ message, line, column }) {
    super(message.replace(/ \(line \d+, column \d+\)$/, ""));
    this.place = line && column ? { line, column } : null;
  }
}

/**
 * A tag for paths, which escapes the names in them.
 * @type {(parts: TemplateStringsArray, ...names: string[]) => string}
 */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

/** @type {(method: string, route: string, options?: Options) => Promise<any>} */
export async function request(method, route, { body, headers, signal } = {}) {
  const authorization = sessionStorage.getItem(AUTHORIZATION);
  // With `X-Requested-With`, a refusal does not make the browser ask for a password itself.
  headers = { "x-requested-with": "fetch", ...(authorization && { authorization }), ...headers };
  // Relative, so that a proxy may serve Gamay below a prefix.
  const reply = await fetch(`.${route}`, { method, body, headers, signal }).catch(() => {
    signal?.throwIfAborted();
    throw new ApiError("the server cannot be reached", 0);
  });
  const size = Number(reply.headers.get("content-length"));
  if (size > MAX_REPLY_BYTES) {
    await reply.body?.cancel();
    const limit = `the result is ${bytes(size)}, and the console takes ${bytes(MAX_REPLY_BYTES)}`;
    throw new ApiError(`${limit}; add a LIMIT, or use \`gamay export\``, reply.status);
  }
  const text = await reply.text();
  if (reply.ok) return parseJson(text);
  if (reply.status === 401) credentials.dispatchEvent(new Event("refused"));
  const isOurs = reply.headers.get("content-type")?.startsWith("application/json");
  throw new ApiError(isOurs ? parseJson(text).error : `the server answered ${reply.status}`, reply.status);
}

/** @type {(route: string, signal?: AbortSignal) => Promise<any>} */
export const get = (route, signal) => request("GET", route, { signal });

/** @type {(route: string, json?: unknown, signal?: AbortSignal) => Promise<any>} */
export const post = (route, json, signal) => request("POST", route, { body: JSON.stringify(json), signal });

/**
 * Aborting the signal cancels the query on the server too.
 * @type {(sql: string, signal?: AbortSignal) => Promise<Result>}
 */
export async function query(sql, signal) {
  const { resultTable, exceptions, ...statistics } = await post("/query/sql", { sql }, signal);
  if (exceptions.length > 0) throw new QueryError(exceptions[0]);
  /** @type {{columnNames: string[], columnDataTypes: string[]}} */
  const { columnNames, columnDataTypes } = resultTable.dataSchema;
  const columns = columnNames.map((name, at) => ({ name, type: columnDataTypes[at] }));
  return { columns, rows: resultTable.rows, statistics };
}

/**
 * The rows of a query as objects.
 * @type {(sql: string, signal?: AbortSignal) => Promise<any[]>}
 */
export async function records(sql, signal) {
  const { columns, rows } = await query(sql, signal);
  return rows.map((row) => Object.fromEntries(columns.map(({ name }, at) => [name, row[at]])));
}

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
