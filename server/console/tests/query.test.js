// The query page.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { awaitTile, cells, click, createTable, inBrowser, post, run, textbox } from "./browser.js";

const MARKUP = '<img src=x onerror="document.title=1">';
const CITIES = ["Bern", "Lima", "Oslo"];

await createTable(
  "trips",
  { id: "INT", city: "STRING", started: "TIMESTAMP" },
  Array.from({ length: 1000 }, (_, id) => ({ id, city: CITIES[id % 3], started: 1_700_000_000_000 + id * 60_000 })),
);
await createTable(
  "with-odd-names",
  { id: "LONG", price: "BIG_DECIMAL", [MARKUP]: "STRING" },
  `{"id": -9223372036854775807, "price": "-12345678901234567890.05", ${JSON.stringify(MARKUP)}: "=1+2"}
   {"id": 9007199254740993, ${JSON.stringify(MARKUP)}: ${JSON.stringify(MARKUP)}}`,
);

async function csv(page) {
  const [download] = await Promise.all([page.waitForEvent("download"), click(page, "Download CSV")]);
  return (await readFile(await download.path(), "utf8"))
    .replace(/^\ufeff/, "")
    .split("\n")
    .slice(0, -1);
}

inBrowser("values keep their digits and stay text, on screen and in CSV", "/query/with-odd-names", async (page) => {
  assert.deepEqual(await cells(page), [
    ["=1+2", "-9223372036854775807", "-12345678901234567890.05"],
    [MARKUP, "9007199254740993", "NULL"],
  ]);
  const quoted = '"<img src=x onerror=""document.title=1"">"';
  assert.deepEqual(await csv(page), [
    `${quoted},id,price`,
    "'=1+2,-9223372036854775807,-12345678901234567890.05",
    `${quoted},9007199254740993,`,
  ]);
  await click(page, "Chart", "tab");
  await page.getByRole("term").getByText(MARKUP).waitFor();
  await page.getByRole("definition").getByText("9007199254740993").waitFor();
  assert.equal(await page.locator("main img").count(), 0);

  await textbox(page, "SQL").fill('SELECT  FROM "with-odd-names"');
  await textbox(page, "SQL").evaluate((input) => input.setSelectionRange(7, 7));
  await page.getByRole("complementary").getByRole("button", { name: MARKUP }).click();
  await click(page, "Table", "tab");
  await click(page, "Run");
  assert.deepEqual(await cells(page), [["=1+2"], [MARKUP]]);

  await run(page, `SELECT '+a' AS "=b", '-a', '@a', ' =a', 'a;=b', '', '-1.5', ARRAY[9007199254740993, 1]`);
  await cells(page);
  const [header, row] = await csv(page);
  assert.match(header, /^'=b,/);
  assert.equal(row, `'+a,'-a,'@a,' =a,"a;=b","",-1.5,"[9007199254740993,1]"`);
});

inBrowser("a query is written, completed, run and read with the keyboard alone", "/query", async (page) => {
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  const focused = () => page.evaluate(() => document.activeElement.textContent);
  await textbox(page, "SQL").waitFor();
  await press("ControlOrMeta+a");
  await page.keyboard.type("SELECT COUNT(*) FROM tr");
  await press("Tab");
  await page.keyboard.type(" t WHERE t.");
  assert.deepEqual(await page.getByRole("option").allTextContents(), ["idINT", "citySTRING", "startedTIMESTAMP"]);
  await press("ArrowDown", "Enter");
  await page.keyboard.type(" = 'Lima'");
  assert.equal(await textbox(page, "SQL").inputValue(), "SELECT COUNT(*) FROM trips t WHERE t.city = 'Lima'");
  await press("Control+Enter");
  assert.deepEqual(await cells(page), [["333"]]);

  await press("Tab", "Tab", "Tab");
  assert.equal(await focused(), "Table");
  await press("ArrowRight", "ArrowRight");
  await awaitTile(page, "Rows matched", /^333$/);
  await press("ArrowRight");
  await page.getByText("SegmentScan").waitFor();
  await press("Tab", "Tab", "Enter");
  await page
    .getByText(/^1 rows · /)
    .first()
    .waitFor();
});

inBrowser("the statement at the caret runs, and an error selects its place", "/query", async (page) => {
  await run(page, "SELECT 1; -- ; no end\nSET useMultistageEngine = true; SELECT ';', 7 / 2;");
  assert.deepEqual(await cells(page), [[";", "3"]]);
  for (const button of ["Run", "Explain"]) {
    await textbox(page, "SQL").fill(`SELECT 1;\nSET timeoutMs = 90000; SELECT '🍇', ${button}x FROM trips`);
    await click(page, button);
    await page
      .getByRole("alert")
      .getByText(new RegExp(`${button}x.*line 2`, "i"))
      .waitFor();
    assert.equal(
      await textbox(page, "SQL").evaluate((input) => input.value.slice(input.selectionStart, input.selectionEnd)),
      `${button}x`,
    );
  }
});

inBrowser("a series over time is drawn as lines", "/query", async (page) => {
  await run(page, "SELECT dateTrunc('hour', started), city, COUNT(*) FROM trips GROUP BY 1, 2 ORDER BY 1, 2");
  await click(page, "Chart", "tab");
  await page.locator(".readout").hover();
  assert.deepEqual(
    await page.locator(".readout li").allTextContents(),
    CITIES.map((city) => `${city}20`),
  );
  assert.equal(await page.locator("path.line").count(), CITIES.length);
});

inBrowser("a large result is paged, a huge one refused, and an endless query cancelled", "/query", async (page) => {
  await run(page, "SELECT a.id * 1000 + b.id AS n FROM trips a CROSS JOIN trips b WHERE a.id < 100 ORDER BY n");
  await click(page, "Next");
  await page.getByText("201–400 of 100,000").waitFor();
  assert.deepEqual((await cells(page))[0], ["200"]);
  assert.equal((await csv(page)).length, 100_001);

  await run(page, "SELECT repeat(city, 10000) FROM trips");
  await page.getByRole("alert").getByText("add a LIMIT").waitFor();

  const joins = [..."bcd"].map((alias) => `CROSS JOIN trips ${alias}`).join(" ");
  await run(page, `SET timeoutMs = 3600000; SELECT MAX(a.id + b.id + c.id + d.id) FROM trips a ${joins}`);
  const awaitState = async (state) => {
    const sql = `SELECT id FROM system.queries WHERE strpos("sql", 'SET timeoutMs = 3600000') = 0 AND state = '${state}'`;
    while ((await post("/query/sql", { sql })).numRowsResultSet === 0) await page.waitForTimeout(50);
  };
  await awaitState("running");
  await click(page, "Cancel");
  await page.getByText("Cancelled").waitFor();
  await awaitState("cancelled");
});

inBrowser("the theme follows the system until it is chosen", "/", async (page) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await click(page, "Switch between light and dark");
  await page.reload();
  assert.equal(await background(), light);
});
