// The SQL editor, beside the tables that it can name and the queries that it has run.

import { QueryError, query } from "../api.js";
import { listRelations } from "../catalog.js";
import { complete } from "../completion.js";
import { fill, h, icon } from "../dom.js";
import { Editor } from "../editor.js";
import { previewOf, quoteName, quoteTable, sqlTokens, statementAt } from "../sql.js";
import { button, empty, failure } from "../widgets.js";
import { planResults, results } from "./results.js";

/** @import {Result} from "../api.js" */
/** @import {Relation} from "../catalog.js" */

const DRAFT = "gamay.draft";
const HISTORY = "gamay.history";
const MOST_REMEMBERED = 20;
/** The browser stores only a few megabytes for a page. */
const MAX_REMEMBERED_LENGTH = 50_000;
const RUN_KEYS = /Mac|iP/.test(navigator.platform) ? "⌘ Enter" : "Ctrl Enter";

/** @type {() => string[]} */
const pastQueries = () => JSON.parse(sessionStorage.getItem(HISTORY) ?? "[]");

/** @type {(sql: string) => void} */
function remember(sql) {
  if (sql.length > MAX_REMEMBERED_LENGTH) return;
  sessionStorage.setItem(HISTORY, JSON.stringify([...new Set([sql, ...pastQueries()])].slice(0, MOST_REMEMBERED)));
}

/**
 * Where a line and column, which counts characters, are in a text.
 * @type {(text: string, place: {line: number, column: number}) => number}
 */
function offsetOf(text, { line, column }) {
  const lines = text.split("\n").slice(0, line);
  return [...lines.slice(0, -1), [...(lines.at(-1) ?? "")].slice(0, column - 1).join("")].join("\n").length;
}

/** @type {(relation: Relation, editor: Editor, isOpen: boolean) => HTMLElement} */
function relationOutline({ name, columns }, editor, isOpen) {
  /** @type {(label: string, text: string, detail: string) => HTMLElement} */
  const entry = (label, text, detail) =>
    h("button", { type: "button", onclick: () => editor.insert(text) }, h("span", {}, label), h("small", {}, detail));
  return h(
    "details",
    { open: isOpen },
    h("summary", { ondblclick: () => editor.insert(quoteTable(name)) }, icon("table"), h("span", {}, name)),
    columns.map((column) => entry(column.name, quoteName(column.name), column.type)),
  );
}

/**
 * With a table's name, it starts by showing some of its rows.
 * @type {(signal: AbortSignal, table?: string) => Promise<HTMLElement>}
 */
export async function queryPage(signal, table) {
  const relations = await listRelations(signal);
  const firstName = table ?? relations[0]?.name;
  const firstText = (table ? null : sessionStorage.getItem(DRAFT)) ?? (firstName ? previewOf(firstName) : "");
  const editor = new Editor("SQL", firstText, sqlTokens, (sql, caret, isAsked) =>
    complete(sql, caret, relations, isAsked),
  );
  editor.input.autofocus = true;
  const saveDraft = () => sessionStorage.setItem(DRAFT, editor.text.length > MAX_REMEMBERED_LENGTH ? "" : editor.text);
  editor.input.addEventListener("input", saveDraft);

  const hint = empty(
    "Results show here",
    `${RUN_KEYS} runs the statement at the caret, or the selection. Ctrl Space suggests names.`,
  );
  const [output, recent] = [
    h("section", { class: "output", "aria-label": "Results" }, hint),
    h("div", { class: "recent" }),
  ];
  let running = new AbortController();

  /**
   * Selects what an error points at.
   * @type {(error: QueryError, offset: number) => Error}
   */
  const locate = (error, offset) => {
    const token = sqlTokens(editor.text).find(({ start }) => start >= offset);
    editor.select(offset, offset + (token?.text.length ?? 0));
    return new Error(`${error.message} (line ${editor.text.slice(0, offset).split("\n").length})`);
  };

  /** @param {boolean} isExplaining */
  async function run(isExplaining) {
    const { selectionStart, selectionEnd } = editor.input;
    const selected = editor.text.slice(selectionStart, selectionEnd);
    // A single selected word is most likely the place of the last error.
    const [base, text, caret] = /\S\s+\S/.test(selected)
      ? [selectionStart, selected, 0]
      : [0, editor.text, selectionStart];
    const statement = statementAt(text, caret);
    if (!statement) return;
    const [options, body] = [text.slice(statement.start, statement.body), text.slice(statement.body, statement.end)];
    const isExplain = /^explain\b/i.test(body);
    const prefix = isExplaining && !isExplain ? "EXPLAIN PLAN FOR " : "";
    const sent = options + prefix + body;

    running.abort();
    const mine = (running = new AbortController());
    /** @type {(how: string) => Promise<Result>} */
    const explain = (how) => query(`${options}EXPLAIN ${how} ${body}`, AbortSignal.any([signal, mine.signal]));
    output.ariaBusy = "true";
    cancel.hidden = false;
    const shown = await query(sent, AbortSignal.any([signal, mine.signal])).then(
      (result) => {
        remember(options + body);
        return isExplain ? planResults(result) : isExplaining ? planResults(result, explain) : results(result, explain);
      },
      (error) => {
        if (mine.signal.aborted) return empty("Cancelled");
        if (!(error instanceof QueryError && error.place)) return failure(error);
        return failure(
          locate(error, base + statement.start + Math.max(0, offsetOf(sent, error.place) - prefix.length)),
        );
      },
    );
    if (running !== mine) return;
    output.ariaBusy = null;
    cancel.hidden = true;
    fill(output, shown);
    listRecent();
  }

  function listRecent() {
    const recall = (/** @type {string} */ sql) => () => editor.insert(sql, 0, editor.text.length);
    const entries = pastQueries().map((sql) =>
      h("button", { type: "button", title: sql, onclick: recall(sql) }, h("span", {}, sql)),
    );
    fill(recent, entries.length > 0 && h("h2", {}, "Recent"), entries);
  }

  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run(event.shiftKey);
  };
  const cancel = button("Cancel", "stop", { hidden: true, onclick: () => (running.abort(), editor.input.focus()) });
  const toolbar = h(
    "div",
    { class: "toolbar row" },
    button("Run", "play", { class: "primary", onclick: () => run(false) }),
    button("Explain", null, { onclick: () => run(true) }),
    cancel,
    h("kbd", {}, RUN_KEYS),
  );
  const outline = (/** @type {boolean} */ isSystem) =>
    relations
      .filter((relation) => relation.isSystem === isSystem)
      .map((relation) => relationOutline(relation, editor, relation.name === firstName));
  listRecent();
  if (table) {
    history.replaceState(null, "", "#/query");
    saveDraft();
    run(false);
  }
  return h(
    "div",
    { class: "workbench", onkeydown },
    h("div", { class: "desk" }, editor.element, toolbar, output),
    h(
      "aside",
      { "aria-label": "Tables and recent queries" },
      h("h2", {}, "Tables"),
      outline(false),
      h("h2", {}, "System"),
      outline(true),
      recent,
    ),
  );
}
