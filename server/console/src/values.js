// Reads JSON without rounding its numbers, and writes values for people and spreadsheets.

/** @typedef {null | boolean | number | string | object} Value A number that JavaScript would change is raw JSON. */
/** @typedef {{name: string, type: string}} Column */
/** @typedef {{columns: Column[], rows: Value[][]}} Rows */

const { rawJSON } = /** @type {JSON & {rawJSON?: (text: string) => object}} */ (JSON);

export const canReadExactly = rawJSON !== undefined;

/** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
const keepDigits = (_, value, { source = "" } = {}) =>
  typeof value === "number" && String(value) !== source ? rawJSON?.(source) : value;

/** @type {(text: string) => any} */
export const parseJson = (text) => JSON.parse(text, keepDigits);

/** @type {(value: Value) => string} */
export const exactText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/**
 * The nearest double, for drawing. NULL is NaN.
 * @type {(value: Value) => number}
 */
export const approximate = (value) => Number(exactText(value));

/** @type {(column: Column) => boolean} */
export const isNumeric = ({ type }) => ["INT", "LONG", "FLOAT", "DOUBLE", "BIG_DECIMAL"].includes(type);

const LINE_WIDTH = 72;

/**
 * Indented JSON, in which what fits on a line stays on one.
 * @type {(value: unknown, indent?: string) => string}
 */
export function prettyJson(value, indent = "") {
  const compact = JSON.stringify(value);
  if (!/^[[{]./.test(compact)) return compact;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const members = Object.entries(/** @type {object} */ (value)).map(
    ([key, member]) => (open === "{" ? `${JSON.stringify(key)}: ` : "") + prettyJson(member, `${indent}  `),
  );
  const line = open + members.join(", ") + close;
  if (members.length === 0 || (indent && indent.length + line.length <= LINE_WIDTH && !line.includes("\n")))
    return line;
  return `${open}\n${members.map((member) => `${indent}  ${member}`).join(",\n")}\n${indent}${close}`;
}

/** @type {(number: number) => string} */
export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 0 });

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(number: number) => string} */
const threeDigits = (number) => (number >= 100 ? count(number) : String(Number(number.toPrecision(3))));

/** @type {(size: number) => string} */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${threeDigits(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const TIME_UNITS = Object.entries({ d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 });

/** @type {(ms: number) => string} */
export function duration(ms) {
  const [unit, size] = TIME_UNITS.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${threeDigits(ms / size)} ${unit}`;
}

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$|^-Infinity$/i;

/**
 * Empty text is quoted, which tells it from NULL.
 * @type {(value: Value) => string}
 */
function csvField(value) {
  if (value === null) return "";
  const text = exactText(value);
  const guarded = /^\s*[=+\-@]/.test(text) && !NUMBER.test(text) ? `'${text}` : text;
  return /^$|[,;\t"\n\r]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

/**
 * The byte order mark makes spreadsheets read UTF-8.
 * @type {(result: Rows) => Blob}
 */
export function toCsv({ columns, rows }) {
  const lines = [columns.map(({ name }) => name), ...rows].map((row) => `${row.map(csvField).join(",")}\n`);
  return new Blob(["\ufeff", ...lines], { type: "text/csv" });
}
