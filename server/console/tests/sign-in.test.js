// A server with credentials. The user `owner` may do anything, and the token reads `trips` but not `wages`.

import assert from "node:assert/strict";
import { cells, click, createTable, inBrowser, run } from "./browser.js";

const PASSWORD = "sésame:42";

const authorization = `Basic ${Buffer.from(`owner:${PASSWORD}`).toString("base64")}`;
for (const name of ["trips", "wages"]) await createTable(name, { id: "INT" }, [{ id: 1 }], { authorization });

inBrowser("a password opens the page that was asked for, until signing out", "/tables/wages", async (page) => {
  await page.getByLabel("Name").fill("owner");
  await page.getByLabel("Password").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").waitFor();
  await page.getByLabel("Password").fill(PASSWORD);
  await page.keyboard.press("Enter");
  await click(page, "Commit");
  await page.getByText("Committed wages.").waitFor();
  await click(page, "Sign out");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

inBrowser("a reader sees only its tables, and no controls", "/", async (page) => {
  await click(page, "Token", "tab");
  await page.getByLabel("Token").fill("a-token-that-reads-trips");
  await click(page, "Sign in");
  await page.getByRole("link", { name: "trips" }).waitFor();
  assert.deepEqual(await page.getByRole("main").getByRole("link").allTextContents(), ["trips"]);
  await click(page, "trips", "link");
  await page.getByRole("heading", { name: "trips" }).waitFor();
  assert.equal(await page.getByRole("main").getByRole("button").count(), 0);

  await page.getByRole("main").getByRole("link", { name: "Query" }).click();
  assert.deepEqual(await cells(page), [["1"]]);
  await run(page, "SELECT * FROM wages");
  await page.getByRole("alert").getByText("wages").first().waitFor();
});
