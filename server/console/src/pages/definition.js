// Creates and edits a table: drafts its schema and config from real records, tries them, and applies them.

import { ApiError, get, path, post, request } from "../api.js";
import { loadTable, tableName } from "../catalog.js";
import { fill, h } from "../dom.js";
import { jsonEditor } from "../editor.js";
import { grid } from "../grid.js";
import { counted, parseJson, prettyJson } from "../values.js";
import {
  action,
  announce,
  button,
  card,
  chip,
  field,
  listing,
  notice,
  pageHeader,
  select,
  sentence,
  tabs,
} from "../widgets.js";

/** @import {Child} from "../dom.js" */
/** @typedef {{schema: any, config: any}} Definition */

const EXAMPLE = {
  schema: {
    schemaName: "events",
    enableColumnBasedNullHandling: true,
    primaryKeyColumns: ["id"],
    dimensionFieldSpecs: [
      { name: "id", dataType: "LONG" },
      { name: "status", dataType: "STRING" },
    ],
  },
  config: { tableName: "events", tableType: "REALTIME", upsertConfig: { mode: "FULL" } },
};

/** @type {(notes: string[]) => Child} */
const noteList = (notes) => notes.map((note) => notice("plain", sentence(note)));

/**
 * Posts a request, with pasted rows as its file.
 * @type {(route: string, json: object, rows?: string) => Promise<any>}
 */
function postWithRows(route, json, rows) {
  if (rows === undefined) return post(route, json);
  const body = new FormData();
  body.append("request", JSON.stringify(json));
  body.append("file", new Blob([rows]), "rows.json");
  return request("POST", route, { body });
}

/** @type {(report: any) => Child} */
function checkReport({ records, rowCount, rejectCount, columns, rows, rejects, unreadFields, notes }) {
  /** @type {{position: string, reason: string, payload: string}[]} */
  const rejected = rejects;
  const made = `${counted(rowCount, "row")} and ${counted(rejectCount, "reject")}`;
  const reasons = listing(rejected, [
    ["Position", ({ position }) => position],
    ["Reason and record", ({ reason, payload }) => [h("div", {}, sentence(reason)), h("samp", {}, payload)], "prose"],
  ]);
  return [
    notice(rejected.length > 0 ? "warn" : "good", `${counted(records, "record")} gave ${made}.`),
    unreadFields.length > 0 && notice("warn", "No column reads these source fields:", unreadFields.map(chip)),
    noteList(notes),
    rejected.length > 0 && card("Rejects", reasons),
    rows.length > 0 && card("Rows", grid({ columns, rows })),
  ];
}

/**
 * Tells of the keys that have no effect, which a reply to a change lists.
 * @type {(replies: any[]) => Child}
 */
const ignoredKeys = (replies) =>
  replies
    .flatMap((reply) => Object.entries(reply.unrecognizedProperties ?? {}))
    .map(([key, reason]) => notice("warn", sentence(`\`${key}\` is ignored: ${reason}`)));

/**
 * The two editors, with buttons that try and apply them.
 * @param {Definition} first
 * @param {string} verb
 * @param {(definition: Definition) => Promise<any[]>} apply Gives the server's replies.
 * @param {() => string | undefined} sampleRows Records to try in place of the stream's.
 */
function definitionForm(first, verb, apply, sampleRows) {
  const editors = { schema: jsonEditor("Schema", ""), config: jsonEditor("Table config", "") };
  const outcome = h("div", { class: "stack" });

  /** @type {(definition: Definition) => void} */
  const load = ({ schema, config }) => {
    [editors.schema.text, editors.config.text] = [prettyJson(schema), prettyJson(config)];
    fill(outcome);
  };
  const parse = (/** @type {keyof Definition} */ part) => {
    try {
      return parseJson(editors[part].text);
    } catch (cause) {
      throw new Error(`the ${part} is not JSON: ${/** @type {Error} */ (cause).message}`, { cause });
    }
  };
  const read = () => ({ schema: parse("schema"), config: parse("config") });
  const report = (/** @type {Child} */ content) => {
    fill(outcome, content);
    outcome.firstElementChild?.scrollIntoView({ block: "center" });
  };

  const check = async () => report(checkReport(await postWithRows("/tables/check", read(), sampleRows())));
  const submit = async () => {
    const definition = read();
    const replies = await apply(definition);
    const config = definition.config.REALTIME ?? definition.config.OFFLINE ?? definition.config;
    const { id, name } = tableName(config.tableName, config.tableType.toUpperCase());
    const [href, ignored] = [`#/tables/${id}`, [ignoredKeys(replies)].flat()];
    announce(`Saved ${name}.`);
    if (ignored.length === 0) location.hash = href;
    else report([notice("good", "Saved ", h("a", { href }, name), ", but for these keys."), ignored]);
  };
  load(first);
  const element = [
    h("div", { class: "halves" }, card("Schema", editors.schema.element), card("Table config", editors.config.element)),
    h(
      "footer",
      { class: "row" },
      h("span", { class: "muted" }, "A check runs real records through this definition, and stores nothing."),
      button("Check", "check", { onclick: action(check, outcome) }),
      button(verb, null, { class: "primary", onclick: action(submit, outcome) }),
    ),
    outcome,
  ];
  return { element, load };
}

/** @type {(route: string) => Promise<any>} */
const getIfPresent = (route) =>
  get(route).catch((error) => (error instanceof ApiError && error.status === 404 ? null : Promise.reject(error)));

/** @type {(definition: Definition) => Promise<any[]>} */
async function create({ schema, config }) {
  const route = path`/schemas/${schema.schemaName}`;
  const [stored, wanted] = await Promise.all([getIfPresent(route), post("/schemas/validate", schema)]);
  if (stored) {
    const isSame = JSON.stringify({ ...wanted, unrecognizedProperties: undefined }) === JSON.stringify(stored);
    if (isSame) return [wanted, await post("/tables", config)];
    // Replacing a schema would change the tables that use it. Deleting it is refused if there are any.
    await request("DELETE", route);
  }
  return [await post("/schemas?override=false", schema), await post("/tables", config)];
}

export function createPage() {
  const name = h("input", { required: true, autofocus: true, placeholder: "orders" });
  const key = h("input", { placeholder: "none: keep every record" });
  const time = h("input", { placeholder: "none: the last to arrive wins" });
  const brokers = h("input", { required: true, value: "localhost:9092" });
  const topic = h("input", { required: true });
  const format = select([
    ["", "JSON or Debezium"],
    ["avro", "Avro"],
    ["protobuf", "Protobuf"],
  ]);
  const registry = h("input", { type: "url", placeholder: "for Avro and Protobuf" });
  const rows = jsonEditor("Sample rows", "");
  rows.input.placeholder = '{"id": 1, "status": "placed", "amount": 12.5}';

  const [source, messages] = [h("div"), h("div", { class: "stack" })];
  const stream = [
    field("Brokers", brokers),
    field("Topic", topic),
    field("Format", format),
    field("Schema registry", registry),
  ];
  const choose = (/** @type {string} */ kind) =>
    fill(source, kind === "Sample rows" ? rows.element : h("div", { class: "fields" }, stream));
  choose("Kafka topic");
  const sampleRows = () => (rows.element.isConnected ? rows.text : undefined);
  const form = definitionForm(EXAMPLE, "Create table", create, sampleRows);

  const onsubmit = action(async () => {
    const streamConfigs = {
      streamType: "kafka",
      "stream.kafka.broker.list": brokers.value.trim(),
      "stream.kafka.topic.name": topic.value.trim(),
      "stream.kafka.decoder.class.name": format.value || undefined,
      "stream.kafka.decoder.prop.schema.registry.rest.url": registry.value || undefined,
    };
    const asked = {
      tableName: name.value.trim(),
      primaryKey: key.value.trim() ? key.value.split(",").map((column) => column.trim()) : undefined,
      timeColumn: time.value.trim() || undefined,
      streamConfigs: topic.isConnected ? streamConfigs : undefined,
    };
    const draft = await postWithRows("/tables/infer", asked, sampleRows());
    form.load(draft);
    fill(messages, noteList([`drafted from ${counted(draft.records, "record")}`, ...draft.notes]));
  }, messages);
  const drafting = h(
    "form",
    { class: "card stack padded", "aria-label": "Draft from records", onsubmit },
    tabs(["Kafka topic", "Sample rows"], "Kafka topic", choose),
    h("div", { class: "fields" }, field("Table name", name), field("Primary key", key), field("Time column", time)),
    source,
    messages,
    h(
      "footer",
      { class: "row" },
      h("span", { class: "muted" }, "A draft replaces the text below."),
      button("Draft the table", "edit", { type: "submit" }),
    ),
  );
  const header = pageHeader("New table", "Draft it from real records, or paste a Pinot schema and table config below.");
  return h("div", { class: "page", "data-title": "New table" }, header, drafting, form.element);
}

/** @type {(signal: AbortSignal, name: string) => Promise<HTMLElement>} */
export async function editPage(signal, name) {
  const table = await loadTable(name, signal);
  /**
   * Each change restarts the table, so only what differs is sent.
   * @type {(definition: Definition) => Promise<any[]>}
   */
  const save = async (edited) => {
    const routes = { schema: path`/schemas/${table.schema.schemaName}`, config: path`/tables/${table.id}` };
    const replies = [];
    for (const part of /** @type {const} */ (["schema", "config"])) {
      const body = JSON.stringify(edited[part]);
      if (body !== JSON.stringify(table[part])) replies.push(await request("PUT", routes[part], { body }));
      table[part] = edited[part];
    }
    return replies;
  };
  const subtitle = "The schema is saved first. New indexes reach stored segments on a reload.";
  const header = pageHeader(`Edit ${table.name}`, subtitle, button("Cancel", null, { href: `#/tables/${table.id}` }));
  return h(
    "div",
    { class: "page", "data-title": `Edit ${table.name}` },
    header,
    definitionForm(table, "Save", save, () => undefined).element,
  );
}
