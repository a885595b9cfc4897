// The frame around every page, and the choice of page by the address's fragment.

import { ApiError, credentials, query, setAuthorization } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { clusterPage } from "./pages/cluster.js";
import { createPage, editPage } from "./pages/definition.js";
import { queryPage } from "./pages/query.js";
import { signInPage } from "./pages/sign-in.js";
import { tablePage } from "./pages/table.js";
import { tablesPage } from "./pages/tables.js";
import { identify } from "./user.js";
import { canReadExactly } from "./values.js";
import { button, empty, failure, toasts } from "./widgets.js";

/** @import {Icon} from "./dom.js" */
/**
 * @typedef {(signal: AbortSignal, ...names: string[]) => HTMLElement | Promise<HTMLElement>} Page
 *   The signal aborts when it is left.
 */

const THEME = "gamay.theme";

/** @type {[pattern: RegExp, section: string, page: Page][]} */
const ROUTES = [
  [/^\/?$|^\/tables$/, "Tables", tablesPage],
  [/^\/new$/, "Tables", createPage],
  [/^\/tables\/([\w-]+)\/edit$/, "Tables", editPage],
  [/^\/tables\/([\w-]+)(?:\/(\w+))?$/, "Tables", tablePage],
  [/^\/query(?:\/([\w-]+))?$/, "Query", queryPage],
  [/^\/cluster$/, "Cluster", clusterPage],
  [/^/, "Not found", () => empty("There is no such page")],
];

/** @type {(section: string, symbol: Icon) => HTMLAnchorElement} */
const link = (section, symbol) => h("a", { href: `#/${section.toLowerCase()}` }, icon(symbol), section);

const nav = h("nav", { "aria-label": "Sections" });
const account = h("div", { class: "row" });
const main = h("main", { tabindex: -1 });
let visit = new AbortController();
let section = "";

/** @type {(name: string, page: (signal: AbortSignal) => ReturnType<Page>) => Promise<void>} */
async function show(name, page) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  section = name;
  markSection();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const content = await Promise.resolve(page(signal)).catch((error) => h("div", { class: "page" }, failure(error)));
  if (signal.aborted) return;
  fill(main, content);
  main.scrollTop = 0;
  document.title = `${content.dataset.title ?? name} · Gamay`;
  /** @type {HTMLElement} */ (main.querySelector("[autofocus]") ?? main).focus();
}

function markSection() {
  for (const link of nav.children) link.ariaCurrent = link.textContent === section ? "page" : null;
}

function route() {
  for (const [pattern, name, page] of ROUTES) {
    const names = pattern.exec(location.hash.slice(1))?.slice(1);
    if (names) return show(name, (signal) => page(signal, ...names));
  }
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = isDark ? "light" : "dark"));
}

function askToSignIn() {
  if (section === "Sign in") return;
  setAuthorization(null);
  removeEventListener("hashchange", route);
  fill(nav);
  fill(account);
  show("Sign in", signInPage);
}

function signOut() {
  sessionStorage.clear();
  location.reload();
}

async function start() {
  if (!canReadExactly)
    throw new Error("this browser would round large numbers; use Chrome 123, Firefox 135, Safari 18.4 or later");
  credentials.addEventListener("refused", askToSignIn);
  const { name, credentialsNeeded } = await identify();
  if (credentialsNeeded && name === null) return askToSignIn();
  fill(
    account,
    name && [h("span", { class: "muted" }, name), button("Sign out", null, { class: "quiet", onclick: signOut })],
  );
  fill(nav, link("Tables", "table"), link("Query", "query"));
  addEventListener("hashchange", route);
  route();
  const nodes = await query("SELECT node FROM system.nodes LIMIT 1").catch(() => null);
  if (nodes?.rows.length) nav.append(link("Cluster", "cluster"));
  markSection();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
const brand = h("a", { class: "brand", href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "Gamay");
const theme = button("", "theme", {
  class: "quiet",
  "aria-label": "Switch between light and dark",
  onclick: toggleTheme,
});
fill(document.body, h("header", { class: "top" }, brand, nav, account, theme), main, toasts);
start().catch((error) => {
  if (!(error instanceof ApiError && error.status === 401)) fill(main, h("div", { class: "page" }, failure(error)));
});
