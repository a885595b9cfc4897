// Opens the console in headless Chromium. The integration tests start the server, and pass its address in GAMAY_URL.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

const PATIENCE_MS = 90_000;

export const url = process.env.GAMAY_URL;

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
after(() => browser.close());

/** A test in a new tab. It also fails if a script does, or if the page breaks its policy or calls another server. */
export function inBrowser(name, route, steps) {
  test(name, { timeout: 4 * PATIENCE_MS }, async () => {
    const page = await browser.newPage();
    const faults = [];
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on(
      "console",
      (message) => /Content.Security.Policy|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
    try {
      await page.goto(`${url}/#${route}`);
      await steps(page);
    } catch (error) {
      console.log(await page.locator("body").innerText(), faults);
      throw error;
    } finally {
      await page.close();
    }
    assert.deepEqual(faults, []);
  });
}

export async function post(path, body, headers) {
  const reply = await fetch(url + path, {
    method: "POST",
    headers,
    body: typeof body === "string" ? body : JSON.stringify(body),
  });
  assert.ok(reply.ok, await reply.clone().text());
  return reply.json();
}

/** `columns` maps names to types, and `rows` is JSON. */
export async function createTable(name, columns, rows, headers) {
  const dimensionFieldSpecs = Object.entries(columns).map(([name, dataType]) => ({ name, dataType }));
  await post("/schemas", { schemaName: name, dimensionFieldSpecs }, headers);
  await post("/tables", { tableName: name, tableType: "REALTIME" }, headers);
  await post(`/tables/${name}/rows`, rows, headers);
}

export const click = (page, name, role = "button") => page.getByRole(role, { name, exact: true }).click();

export const textbox = (page, name) => page.getByRole("textbox", { name, exact: true });

export async function run(page, sql) {
  await textbox(page, "SQL").fill(sql);
  await click(page, "Run");
}

/** The text of the result's cells, once the query has ended. */
export async function cells(page) {
  const rows = page.locator(".output:not([aria-busy]) tbody tr");
  await rows.first().waitFor();
  return rows.evaluateAll((rows) => rows.map((row) => [...row.querySelectorAll("td")].map((cell) => cell.textContent)));
}

/** Waits for a tile to show a value that matches. */
export const awaitTile = (page, label, value) =>
  page
    .locator(".tile", { has: page.locator(`dt:text-is("${label}")`) })
    .locator("strong", { hasText: value })
    .waitFor();
