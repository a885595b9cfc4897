// Shows a query's rows a page at a time, with every digit that the server sent.

import { fill, h } from "./dom.js";
import { count, exactText, isNumeric } from "./values.js";
import { button, empty, openDialog } from "./widgets.js";

/** @import {Child} from "./dom.js" */
/** @import {Column, Rows, Value} from "./values.js" */

const ROWS_PER_PAGE = 200;
const CELLS_PER_PAGE = 10_000;
/** More than the longest decimal, so that no number is cut. */
const CELL_LENGTH = 80;

/** @type {(value: Value, column: Column) => Child} */
function cell(value, { name }) {
  if (value === null) return h("span", { class: "null" }, "NULL");
  const text = exactText(value);
  if (text.length <= CELL_LENGTH && !text.includes("\n")) return text;
  const onclick = () => openDialog(name, h("pre", { tabindex: 0 }, text));
  const start = text.slice(0, CELL_LENGTH).split("\n")[0];
  return h("button", { type: "button", class: "long", title: "Show the whole value", onclick }, `${start}…`);
}

/** @type {(result: Rows) => HTMLElement} */
export function grid({ columns, rows }) {
  const pageSize = Math.min(ROWS_PER_PAGE, Math.ceil(CELLS_PER_PAGE / columns.length));
  const styles = columns.map((column) => (isNumeric(column) ? "numeric" : undefined));
  const headings = columns.map(({ name, type }, at) =>
    h("th", { class: styles[at], scope: "col" }, name, h("small", {}, type)),
  );
  const [body, range] = [h("tbody"), h("span", { "aria-live": "polite" })];
  const head = h("thead", {}, h("tr", {}, h("td", { class: "ordinal" }), headings));
  const scroller = h(
    "div",
    { class: "listing", tabindex: 0, role: "region", "aria-label": "Rows" },
    h("table", {}, head, body),
    rows.length === 0 && empty("No rows"),
  );
  const previous = button("Previous", null, { onclick: () => show(first - pageSize) });
  const next = button("Next", null, { onclick: () => show(first + pageSize) });
  let first = 0;

  /** @param {number} from */
  function show(from) {
    if (from < 0 || from >= rows.length) return;
    first = from;
    const page = rows.slice(first, first + pageSize).map((row, at) => {
      const cells = row.map((value, column) => h("td", { class: styles[column] }, cell(value, columns[column])));
      return h("tr", {}, h("th", { class: "ordinal", scope: "row" }, count(first + at + 1)), cells);
    });
    fill(body, page);
    fill(range, `${count(first + 1)}–${count(first + page.length)} of ${count(rows.length)}`);
    previous.ariaDisabled = String(first === 0);
    next.ariaDisabled = String(first + pageSize >= rows.length);
    scroller.scrollTop = 0;
  }

  show(0);
  return h(
    "div",
    { class: "grid" },
    scroller,
    rows.length > pageSize && h("footer", { class: "row" }, range, previous, next),
  );
}
