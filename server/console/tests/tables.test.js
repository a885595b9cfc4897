// A table's life in the console. TOPIC, at BROKERS, holds one bad record, and more good ones keep arriving.

import assert from "node:assert/strict";
import { awaitTile, cells, click, inBrowser, post, run, textbox } from "./browser.js";

async function edit(page, name, change) {
  const json = JSON.parse(await textbox(page, name).inputValue());
  change(json);
  await textbox(page, name).fill(JSON.stringify(json));
}

inBrowser("a table is drafted from a topic, checked, created and watched as it fills", "/", async (page) => {
  await page.getByText("No tables yet").waitFor();
  await click(page, "New table", "link");
  await textbox(page, "Table name").fill("trips");
  await textbox(page, "Primary key").fill("id");
  await textbox(page, "Brokers").fill(process.env.BROKERS);
  await textbox(page, "Topic").fill(process.env.TOPIC);
  await click(page, "Draft the table");
  await page.getByText(/Drafted from \d+ records/).waitFor();
  assert.match(await textbox(page, "Schema").inputValue(), /"city"/);

  await edit(page, "Schema", (schema) => {
    delete schema.metricFieldSpecs;
    schema.dimensionFieldSpecs = Object.entries({ id: "LONG", city: "STRING", seats: "INT" }).map(
      ([name, dataType]) => ({ name, dataType }),
    );
  });
  await edit(page, "Table config", (config) => (config.tableIndexConfig = { invertedIndexColumn: ["city"] }));
  await click(page, "Create table");
  await page.getByRole("alert").getByText("invertedIndexColumn").first().waitFor();

  await edit(page, "Table config", (config) => (config.tableIndexConfig = { invertedIndexColumns: ["city"] }));
  await click(page, "Check");
  await page.getByText(/records gave \d+ rows/).waitFor();
  await click(page, "Create table");
  await page.getByRole("heading", { name: "trips" }).waitFor();
  await awaitTile(page, "Ingest", /^[1-9]/);
  await awaitTile(page, "Rows", /^[1-9]/);
  await awaitTile(page, "Rejects", /^1$/);
  await page.getByText("No column reads").getByText("driver").waitFor();
  await page.getByRole("row", { name: `${process.env.TOPIC}/1 consuming` }).waitFor();
});

inBrowser("a reject is inspected, corrected and sent again", "/tables/trips", async (page) => {
  await click(page, "Rejects", "tab");
  await page.getByRole("cell", { name: /seats.*<b>two<\/b>/ }).waitFor();
  await click(page, "Inspect");
  const record = textbox(page, "Corrected record");
  await click(page, "Send again");
  await page.getByRole("dialog").getByRole("alert").getByText("seats").waitFor();
  await record.fill((await record.inputValue()).replace('"<b>two</b>"', "2"));
  await click(page, "Send again");
  await page.getByText("sent", { exact: true }).waitFor();

  await page.getByRole("main").getByRole("link", { name: "Query" }).click();
  await cells(page);
  await run(page, "SELECT id, city, seats FROM trips WHERE city = 'Oslo'");
  assert.deepEqual(await cells(page), [["9007199254740993", "Oslo", "2"]]);
});

inBrowser("an operator pauses, resumes, commits, edits, reloads and drops", "/tables", async (page) => {
  await click(page, "trips", "link");
  await click(page, "Pause");
  await page.getByRole("heading", { name: "trips paused" }).waitFor();
  await awaitTile(page, "Lag", /^[1-9]/);
  await click(page, "Resume");
  await page.getByRole("heading", { name: "trips healthy" }).waitFor();
  await click(page, "Commit");
  await page.getByText("Committed trips.").waitFor();
  await click(page, "Segments", "tab");
  await page.getByRole("cell", { name: "sealed" }).first().waitFor();

  await click(page, "Edit", "link");
  await edit(page, "Schema", (schema) => schema.dimensionFieldSpecs.push({ name: "driver", dataType: "STRING" }));
  await edit(page, "Table config", (config) => config.tableIndexConfig.invertedIndexColumns.push("seats"));
  await click(page, "Save");
  await click(page, "Reload");
  await page.getByText("Reloaded trips.").waitFor();
  await click(page, "Columns", "tab");
  await page.getByRole("row", { name: /^seats INT .* inverted · [1-9]/ }).waitFor();
  await page.getByRole("row", { name: "driver STRING" }).waitFor();

  await click(page, "Drop");
  await textbox(page, "The table's name").fill("trips");
  await click(page, "Drop table");
  await page.getByText("No tables yet").waitFor();
});

inBrowser("a table is drafted from pasted rows, and cannot take another's schema", "/new", async (page) => {
  const draft = async (row) => {
    await click(page, "Sample rows", "tab");
    await textbox(page, "Table name").fill("notes");
    await textbox(page, "Sample rows").fill(row);
    await click(page, "Draft the table");
    await page.getByText("Drafted from 1 record").waitFor();
  };
  await draft('{"n": 9007199254740993}');
  await click(page, "Check");
  await page.getByRole("cell", { name: "9007199254740993" }).waitFor();
  await click(page, "Create table");
  await page.getByText("Takes rows from imports").waitFor();

  await page.evaluate(() => (location.hash = "/new"));
  await draft('{"n": 1, "other": 2}');
  await click(page, "Create table");
  await page.getByRole("alert").getByText("is used by table").waitFor();
  const { resultTable } = await post("/query/sql", { sql: "SELECT * FROM notes" });
  assert.deepEqual(resultTable.dataSchema.columnNames, ["n"]);
});
