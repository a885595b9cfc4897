// As much of SQL's text as the console must know: tokens, statements and quoting.

/** @typedef {{kind: string, text: string, start: number}} Token */
/** @typedef {{start: number, body: number, end: number}} Statement `body` is where the query starts, after any SET. */

export const KEYWORDS =
  `SELECT FROM WHERE GROUP BY ORDER HAVING LIMIT OFFSET AS AND OR NOT IN IS NULL LIKE BETWEEN DISTINCT DESC ASC
  JOIN LEFT RIGHT INNER OUTER FULL CROSS LATERAL ASOF ON USING UNION INTERSECT EXCEPT ALL WITH CASE WHEN THEN
  ELSE END CAST EXISTS OVER PARTITION FILTER WINDOW TRUE FALSE NULLS FIRST LAST INTERVAL UNNEST ROLLUP CUBE
  FETCH SET OPTION EXPLAIN PLAN FOR ANALYZE TABLE VALUES TOP ARRAY USER CURRENT_DATE CURRENT_TIME
  CURRENT_TIMESTAMP LOCALTIME LOCALTIMESTAMP TRY_CAST SAFE_CAST`.split(/\s+/);

const keywords = new Set(KEYWORDS);

/** An open quote or comment runs to the end, as it does while it is being typed. */
const TOKEN = new RegExp(
  [
    /(?<comment>--[^\n]*|\/\*[^]*?(?:\*\/|$))/,
    /(?<string>(?:'[^']*'?)+)/,
    /(?<quoted>(?:"[^"]*"?)+)/,
    /(?<number>\d[\d.]*(?:e[+-]?\d+)?)/,
    /(?<word>[\p{L}_$][\p{L}\d_$]*)/u,
    /(?<space>\s+)/,
    /(?<symbol>.)/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "gu",
);

/**
 * Cuts text by a pattern, whose named groups are the kinds.
 * @type {(text: string, pattern: RegExp) => Token[]}
 */
export const tokenize = (text, pattern) =>
  Array.from(text.matchAll(pattern), ({ 0: text, index: start, groups = {} }) => {
    return { kind: Object.keys(groups).find((kind) => groups[kind] !== undefined) ?? "", text, start };
  });

/** @type {(sql: string) => Token[]} */
export const sqlTokens = (sql) =>
  tokenize(sql, TOKEN).map((token, at, tokens) => {
    if (token.kind !== "word") return token;
    if (keywords.has(token.text.toUpperCase())) return { ...token, kind: "keyword" };
    return tokens[at + 1]?.text === "(" ? { ...token, kind: "call" } : token;
  });

/** @type {(token: Token) => boolean} */
export const isCode = ({ kind }) => kind !== "space" && kind !== "comment";

/**
 * A SET belongs to the query after it.
 * @type {(sql: string) => Statement[]}
 */
export function statements(sql) {
  /** @type {Statement[]} */
  const found = [];
  let [atStart, inSet] = [true, false];
  for (const { text, start } of sqlTokens(sql).filter(isCode)) {
    if (text === ";") {
      atStart = true;
      continue;
    }
    if (atStart && !inSet) found.push({ start, body: start, end: start });
    const statement = found[found.length - 1];
    if (atStart) [statement.body, inSet, atStart] = [start, text.toUpperCase() === "SET", false];
    statement.end = start + text.length;
  }
  return found;
}

/** @type {(sql: string, caret: number) => Statement | undefined} */
export function statementAt(sql, caret) {
  const all = statements(sql);
  return all.findLast(({ start }) => start <= caret) ?? all[0];
}

/** @type {(name: string) => string} */
export const quoteName = (name) =>
  /^[a-z_]\w*$/i.test(name) && !keywords.has(name.toUpperCase()) ? name : `"${name.replaceAll('"', '""')}"`;

/** @type {(text: string) => string} */
export const quoteText = (text) => `'${text.replaceAll("'", "''")}'`;

/** @type {(table: string) => string} */
export const quoteTable = (table) => table.split(".").map(quoteName).join(".");

/** @type {(table: string) => string} */
export const previewOf = (table) => `SELECT * FROM ${quoteTable(table)} LIMIT 100`;
