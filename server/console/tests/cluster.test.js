// Two nodes, and a table `trips` of 100 rows in two key groups, each with a replica.

import assert from "node:assert/strict";
import { awaitTile, click, inBrowser } from "./browser.js";

inBrowser("key groups share a topic's records, but not those of the write API", "/", async (page) => {
  const read = (stream, keyGroup, records) => ({ stream, partition: 0, keyGroup, records });
  const partitions = [read("t", 0, 100), read("t", 1, 90), read("$push", 0, 2), read("$push", 1, 4)];
  const total = async (partitions) => (await import("/console/catalog.js")).total(partitions, "records");
  assert.equal(await page.evaluate(total, partitions), 106);
});

inBrowser("a cluster shows its nodes, and where each key group is", "/", async (page) => {
  await click(page, "Cluster", "link");
  const rows = (region, name) => page.getByRole("region", { name: region }).getByRole("row", { name });
  await rows("Nodes", /^n1 active/).waitFor();
  assert.equal(await rows("Key groups", /^trips [01] n[01] owner/).count(), 2);
  assert.equal(await rows("Key groups", /^trips [01] n[01] replica/).count(), 2);

  await page.getByRole("link", { name: "trips" }).first().click();
  await awaitTile(page, "Rows", /^100$/);
  await rows("Partitions", /group 1/).waitFor();
  await click(page, "Commit");
  await page.getByText("Committed trips.").waitFor();
  await click(page, "Columns", "tab");
  await page.getByRole("row", { name: /^id key LONG [1-9]/ }).waitFor();
});
