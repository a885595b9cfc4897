// The parts that pages are made of.

import { sleep } from "./api.js";
import { fill, h, icon, patch } from "./dom.js";

/** @import {Attributes, Child, Children, Icon} from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/**
 * The server's messages start in lower case, and put names in backticks.
 * @type {(message: string) => Child}
 */
export const sentence = (message) =>
  (message.charAt(0).toUpperCase() + message.slice(1))
    .split(/`([^`]*)`/)
    .map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @type {(tone: Tone, ...children: Children) => HTMLElement} */
export const notice = (tone, ...children) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : undefined }, children);

/** @type {(error: unknown) => HTMLElement} */
export const failure = (error) => notice("bad", sentence(error instanceof Error ? error.message : String(error)));

export const toasts = h("div", { class: "toasts", role: "status" });

/** @type {(message: HTMLElement) => void} */
function toast(message) {
  toasts.append(message);
  setTimeout(() => message.remove(), message.role === "alert" ? 12_000 : 4000);
}

/** @type {(message: string) => void} */
export const announce = (message) => toast(notice("good", message));

/**
 * Wraps work that a control starts: it runs once at a time, and its failure shows in `errors`, or else as a toast.
 * @type {(work: () => unknown, errors?: Element) => (event: Event) => Promise<void>}
 */
export function action(work, errors) {
  return async (event) => {
    event.preventDefault();
    const control = /** @type {HTMLElement} */ (event.currentTarget);
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    errors?.replaceChildren();
    try {
      await work();
    } catch (error) {
      if (error instanceof DOMException && error.name === "AbortError") return;
      if (errors) fill(errors, failure(error));
      else toast(failure(error));
      errors?.scrollIntoView({ block: "nearest" });
    } finally {
      control.ariaBusy = null;
    }
  };
}

/**
 * With `href`, a link that looks like a button.
 * @type {(label: string, symbol: Icon | null, attributes: Attributes) => HTMLElement}
 */
export function button(label, symbol, { class: kind = "", ...attributes }) {
  const content = [symbol && icon(symbol), label];
  return attributes.href
    ? h("a", { class: `button ${kind}`, ...attributes }, content)
    : h("button", { class: `button ${kind}`, type: "button", ...attributes }, content);
}

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/**
 * Its value is the option's key.
 * @type {(options: [key: string | number, label: string][], chosen?: string | number) => HTMLSelectElement}
 */
export const select = (options, chosen) =>
  h(
    "select",
    {},
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );

/** @type {Record<string, Tone>} */
const STATE_TONES = {
  healthy: "good",
  consuming: "good",
  active: "good",
  serving: "good",
  paused: "warn",
  recovering: "warn",
  retrying: "warn",
  loading: "warn",
  draining: "warn",
  leaving: "warn",
  unhealthy: "bad",
  stopped: "bad",
  unreachable: "bad",
  unplaced: "bad",
};

/** @type {(state: string) => HTMLElement} */
export const stateBadge = (state) =>
  h("span", { class: `badge ${STATE_TONES[state.toLowerCase()] ?? "plain"}` }, state.toLowerCase());

/** @type {(text: string) => HTMLElement} */
export const chip = (text) => h("span", { class: "chip" }, text);

/** @type {(label: string, value: string, detail?: Child) => HTMLElement} */
export const tile = (label, value, detail) =>
  h("div", { class: "tile" }, h("dt", {}, label), h("dd", {}, h("strong", {}, value), h("small", {}, detail)));

/** @type {(title: string, ...children: Children) => HTMLElement} */
export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), children);

/** @type {(title: string, ...children: Children) => HTMLElement} */
export const empty = (title, ...children) => h("div", { class: "empty" }, h("strong", {}, title), children);

/** @type {(title: Child, subtitle: Child, ...actions: Children) => HTMLElement} */
export const pageHeader = (title, subtitle, ...actions) =>
  h(
    "header",
    { class: "page-header" },
    h("div", {}, h("h1", {}, title), h("p", {}, subtitle)),
    h("div", { class: "row" }, actions),
  );

/**
 * @template Item
 * @param {Item[]} items
 * @param {[heading: string, cell: (item: Item) => Child, style?: string][]} columns
 */
export function listing(items, columns) {
  const headings = columns.map(([heading, , style]) => h("th", { class: style, scope: "col" }, heading));
  const rows = items.map((item) =>
    h(
      "tr",
      {},
      columns.map(([, cell, style]) => h("td", { class: style }, cell(item))),
    ),
  );
  return h("div", { class: "listing" }, h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows)));
}

/**
 * Tabs that the arrow keys move between.
 * @type {(names: string[], chosen: string, onChoose: (name: string) => void) => HTMLElement}
 */
export function tabs(names, chosen, onChoose) {
  const mark = (/** @type {number} */ chosenAt) =>
    buttons.forEach((tab, at) => {
      tab.ariaSelected = String(at === chosenAt);
      tab.tabIndex = at === chosenAt ? 0 : -1;
    });
  /** @type {HTMLElement[]} */
  const buttons = names.map((name, at) => {
    const onclick = () => (mark(at), buttons[at].focus(), onChoose(name));
    const onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) buttons.at((at + step) % names.length)?.click();
    };
    return h("button", { type: "button", role: "tab", onclick, onkeydown }, name);
  });
  mark(names.indexOf(chosen));
  return h("div", { class: "tabs", role: "tablist" }, buttons);
}

/**
 * Opens a modal dialog, which Escape closes.
 * @type {(title: string, ...children: Children) => HTMLDialogElement}
 */
export function openDialog(title, ...children) {
  const close = button("", "close", { class: "quiet", "aria-label": "Close", onclick: () => dialog.close() });
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("header", {}, h("h2", {}, title), close),
    h("div", { class: "stack" }, children),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A view that is drawn again and again while the page is visible. If the server fails, the last drawing stays, dimmed.
 * @type {(everyMs: number, signal: AbortSignal, draw: () => Promise<Child>) => HTMLElement}
 */
export function live(everyMs, signal, draw) {
  const [errors, view] = [h("div"), h("div", { class: "stack" })];
  (async () => {
    while (!signal.aborted) {
      try {
        patch(view, await draw());
        patch(errors);
      } catch (error) {
        patch(errors, failure(error));
      }
      view.classList.toggle("stale", errors.hasChildNodes());
      await sleep(everyMs);
      // Frames do not come while the page is hidden.
      await new Promise(requestAnimationFrame);
    }
  })();
  return h("div", { class: "stack" }, errors, view);
}
