// A table's rejected records, and a dialog that corrects one and sends it through the write API.

import { path, records, request } from "../api.js";
import { columnsOf, streamsOf } from "../catalog.js";
import { h } from "../dom.js";
import { jsonEditor } from "../editor.js";
import { quoteText } from "../sql.js";
import { may } from "../user.js";
import { count, counted, prettyJson } from "../values.js";
import { action, announce, button, empty, listing, live, notice, openDialog, sentence } from "../widgets.js";

/** @import {Status, Table} from "../catalog.js" */
/** @typedef {{partition: string, position: string, reason: string, rejected_at: string, preview: string}} Reject */

const MOST_REJECTS = 100;
const PREVIEW_LENGTH = 120;

/**
 * A reject stays in the table for good, so the tab remembers which ones it has sent.
 * @type {(table: Table, reject: Reject) => string}
 */
const sentKey = ({ id }, { partition, position, rejected_at }) =>
  `gamay.sent.${id}.${partition}.${position}.${rejected_at}`;

/**
 * The write API takes plain JSON rows only, so a record in another format is typed into a row of nulls.
 * @type {(table: Table, reject: Reject, payload: string) => {text: string, isPayload: boolean}}
 */
function draftOf({ schema, config }, { partition }, payload) {
  const setting = (/** @type {Record<string, string>} */ stream, /** @type {string} */ key) =>
    stream[`stream.${stream.streamType}.${key}`] ?? "";
  const source = streamsOf(config).find((stream) => partition.startsWith(`${setting(stream, "topic.name")}/`));
  const isPayload = !source || /^$|^json$|JSONMessageDecoder$/i.test(setting(source, "decoder.class.name"));
  const blank = Object.fromEntries(columnsOf(schema).map(({ name }) => [name, null]));
  return { text: isPayload ? payload : prettyJson(blank), isPayload };
}

/** @type {(table: Table, reject: Reject) => Promise<void>} */
async function inspect(table, reject) {
  const { partition, position, reason } = reject;
  const same = Object.entries({ table_name: table.name, partition, position, reason, rejected_at: reject.rejected_at });
  const where = same.map(([column, value]) => `"${column}" = ${quoteText(value)}`).join(" AND ");
  const [found] = await records(`SELECT payload, payload_bytes FROM system.rejects WHERE ${where} LIMIT 1`);
  const { text, isPayload } = draftOf(table, reject, found.payload);
  const canSend = may("write", table.name);
  const [editor, errors] = [jsonEditor("Corrected record", text), h("div")];
  editor.input.autofocus = true;

  // The same key makes a second try safe, if the first one's reply was lost.
  const headers = { "idempotency-key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const onsubmit = action(async () => {
    const { rows } = await request("POST", path`/tables/${table.id}/rows`, { body: editor.text, headers });
    sessionStorage.setItem(sentKey(table, reject), "true");
    dialog.close();
    announce(`Wrote ${counted(rows, "row")} to ${table.name}.`);
  }, errors);
  const hint = isPayload
    ? "Correct it, and it is written as a new row."
    : "Rows are written as plain JSON: fill this one in.";
  const send = button("Send again", "check", { class: "primary", type: "submit" });
  const original = found.payload_bytes ?? found.payload;
  const dialog = openDialog(
    `Rejected at ${position} of ${partition}`,
    notice("warn", sentence(reason)),
    (!isPayload || !canSend || found.payload_bytes) && h("pre", { tabindex: 0 }, original),
    canSend &&
      h(
        "form",
        { class: "stack", onsubmit },
        editor.element,
        errors,
        h("footer", { class: "row" }, h("span", { class: "muted" }, hint), send),
      ),
  );
}

/** @type {(table: Table, refresh: () => Promise<Status>, signal: AbortSignal) => HTMLElement} */
export function rejectsTab(table, refresh, signal) {
  const sql = `SELECT "partition", "position", reason, rejected_at, prefix(payload, ${PREVIEW_LENGTH}) AS preview
    FROM system.rejects WHERE table_name = ${quoteText(table.name)}
    ORDER BY rejected_at DESC, length("position") DESC, "position" DESC LIMIT ${MOST_REJECTS}`;
  /** @type {Reject[]} */
  let rejects = [];
  let seen = 0;

  // A redrawn row keeps its listener, so that must look its reject up when it is called.
  const inspectButton = (/** @type {Reject} */ reject) => {
    const at = rejects.indexOf(reject);
    return button("Inspect", null, { onclick: action(() => inspect(table, rejects[at])) });
  };
  return live(1500, signal, async () => {
    const { rejectedRecords } = await refresh();
    if (rejectedRecords !== seen) [rejects, seen] = [await records(sql, signal), rejectedRecords];
    if (rejects.length === 0) {
      return h(
        "div",
        { class: "card" },
        empty("No rejects", "A record that cannot become a row is kept here, with the reason."),
      );
    }
    const list = listing(rejects, [
      ["Rejected (UTC)", (reject) => reject.rejected_at.slice(0, 19), "muted"],
      ["Position", ({ partition, position }) => [position, h("small", {}, partition)]],
      ["Reason and record", ({ reason, preview }) => [h("div", {}, sentence(reason)), h("samp", {}, preview)], "prose"],
      [
        "",
        (reject) => [
          h("span", { class: "badge good", hidden: !sessionStorage.getItem(sentKey(table, reject)) }, "sent"),
          " ",
          inspectButton(reject),
        ],
        "numeric",
      ],
    ]);
    const more = `these are the newest ${rejects.length} of ${count(seen)}; \`system.rejects\` has all`;
    return [h("div", { class: "card" }, list), seen > rejects.length && notice("plain", sentence(more))];
  });
}
