// Suggests the rest of the name at the caret: columns of the query's tables, tables, keywords and common functions.

import { KEYWORDS, isCode, quoteName, quoteTable, sqlTokens, statementAt } from "./sql.js";

/** @import {Relation} from "./catalog.js" */
/** @import {Completions, Suggestion} from "./editor.js" */
/** @import {Token} from "./sql.js" */

const FUNCTIONS = `COUNT SUM MIN MAX AVG distinctCount distinctCountHLL percentile percentileTDigest firstWithTime
  lastWithTime arrayAgg listAgg histogram now ago dateTrunc dateTimeConvert toDateTime fromDateTime toEpochSeconds
  fromEpochSeconds timestampAdd timestampDiff JSON_MATCH jsonExtractScalar jsonPathString jsonPathLong jsonPathDouble
  REGEXP_LIKE regexpExtract regexpReplace TEXT_MATCH lower upper length substr concat replace splitPart trim startsWith
  round abs ceil floor least greatest coalesce arrayLength arrayContains valueIn lookUp ROW_NUMBER RANK LAG LEAD`.split(
  /\s+/,
);

const MOST_SUGGESTIONS = 50;

/** @type {Suggestion[]} */
const VOCABULARY = [
  ...KEYWORDS.map((label) => ({ label, text: label, detail: "keyword" })),
  ...FUNCTIONS.map((label) => ({ label, text: `${label}(`, detail: "function" })),
].sort((a, b) => a.label.length - b.label.length);

/** @type {(token?: Token) => string} */
const nameOf = (token) => token?.text.replace(/^"|"$/g, "").replaceAll('""', '"').toLowerCase() ?? "";

/**
 * The relations that a statement names, under their names and their aliases.
 * @type {(code: Token[], relations: Relation[]) => Map<string, Relation>}
 */
function scopeOf(code, relations) {
  const byName = new Map(relations.map((relation) => [relation.name.toLowerCase(), relation]));
  const scope = new Map();
  code.forEach((token, at) => {
    const qualifier = code[at - 1]?.text === "." ? `${nameOf(code[at - 2])}.` : "";
    const relation = byName.get(qualifier + nameOf(token));
    if (relation)
      scope.set(nameOf(token), relation).set(nameOf(code[at + (nameOf(code[at + 1]) === "as" ? 2 : 1)]), relation);
  });
  return scope;
}

/** @type {(relations: Iterable<Relation>) => Suggestion[]} */
const columnSuggestions = (relations) =>
  [...new Set(relations)].flatMap(({ columns }) =>
    columns.map(({ name, type }) => ({ label: name, text: quoteName(name), detail: type })),
  );

/** @type {(label: string) => Suggestion} */
const tableSuggestion = (label) => ({ label, text: quoteTable(label), detail: "table" });

/** @type {(before: Token[], scope: Map<string, Relation>, relations: Relation[]) => Suggestion[]} */
function candidates(before, scope, relations) {
  const [last, qualifier] = [nameOf(before.at(-1)), nameOf(before.at(-2))];
  if (last === "from" || last === "join") return relations.map(({ name }) => tableSuggestion(name));
  if (last === "." && qualifier === "system") {
    return relations.filter(({ isSystem }) => isSystem).map(({ name }) => tableSuggestion(name.split(".")[1]));
  }
  if (last === ".") return columnSuggestions([scope.get(qualifier) ?? []].flat());
  if (last === "as") return [];
  if (last === "") return VOCABULARY;
  const inReach = scope.size > 0 ? scope.values() : relations.filter(({ isSystem }) => !isSystem);
  return [...columnSuggestions(inReach), ...VOCABULARY];
}

/**
 * Unless `isAsked`, only for a name that has been begun.
 * @type {(sql: string, caret: number, relations: Relation[], isAsked: boolean) => Completions | null}
 */
export function complete(sql, caret, relations, isAsked) {
  const tokens = sqlTokens(sql);
  const current = tokens.findLast(({ start }) => start < caret);
  if (current && ["comment", "string", "number"].includes(current.kind)) return null;
  const isBegun = current && !["space", "symbol"].includes(current.kind);
  if (!isBegun && !isAsked && current?.text !== ".") return null;

  const from = isBegun ? current.start : caret;
  const { start = 0, end = 0 } = statementAt(sql, caret) ?? {};
  const code = tokens.filter((token) => isCode(token) && token.start >= start && token.start < end);
  const typed = sql.slice(from, caret).replace(/^"/, "").toLowerCase();
  const all = candidates(
    code.filter(({ start }) => start < from),
    scopeOf(code, relations),
    relations,
  );
  const matching = all.filter(({ label }) => label.toLowerCase().startsWith(typed));
  // Enter after a whole word must start a line.
  if (!isAsked && matching.some(({ label }) => label.toLowerCase() === typed)) return null;
  const unique = new Map(matching.map((suggestion) => [suggestion.text, suggestion]));
  return { from, suggestions: [...unique.values()].slice(0, MOST_SUGGESTIONS) };
}
