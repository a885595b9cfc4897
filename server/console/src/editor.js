// A code editor: a transparent text area over a coloured copy of its text, so that editing stays the browser's own.

import { fill, h, patch } from "./dom.js";
import { tokenize } from "./sql.js";

/** @import {Token} from "./sql.js" */
/** @typedef {{label: string, text: string, detail: string}} Suggestion */
/** @typedef {{from: number, suggestions: Suggestion[]}} Completions The text from `from` to the caret is replaced. */
/** @typedef {(text: string, caret: number, isAsked: boolean) => Completions | null} Completer */

/** Longer text is edited without colours or suggestions, which would make typing lag. */
const MAX_COLOURED_LENGTH = 50_000;
const COLOURED_KINDS = new Set(["keyword", "call", "string", "number", "comment"]);
const JSON_TOKEN =
  /(?<call>"(?:[^"\\\n]|\\.)*"(?=\s*:))|(?<string>"(?:[^"\\\n]|\\.)*"?)|(?<number>-?\d[\d.eE+-]*)|(?<keyword>true|false|null)|\s+|[^]/g;

/** @type {(tokens: Token[]) => HTMLElement[]} */
function colouredLines(tokens) {
  const lines = [h("div")];
  for (const { kind, text } of tokens) {
    text.split("\n").forEach((part, at) => {
      if (at > 0) lines.push(h("div"));
      lines[lines.length - 1].append(COLOURED_KINDS.has(kind) ? h("span", { class: kind }, part) : part);
    });
  }
  return lines;
}

export class Editor {
  #copy = h("div", { class: "copy", "aria-hidden": true });
  #list = h("ul", {
    class: "suggestions",
    id: "suggestions",
    role: "listbox",
    "aria-label": "Suggestions",
    hidden: true,
  });
  /** @type {Completions | null} */
  #open = null;
  #chosen = 0;
  #tokens;
  #completer;

  /**
   * @param {string} label
   * @param {string} text
   * @param {(text: string) => Token[]} tokens
   * @param {Completer} [completer]
   */
  constructor(label, text, tokens, completer) {
    this.#tokens = tokens;
    this.#completer = completer;
    /** @type {HTMLTextAreaElement} */
    this.input = h("textarea", {
      "aria-label": label,
      "aria-autocomplete": completer && "list",
      "aria-controls": completer && this.#list.id,
      spellcheck: "false",
      autocapitalize: "off",
      oninput: (/** @type {InputEvent} */ { inputType }) => {
        this.#colour();
        if (inputType === "insertText" || this.#open) this.#suggest(false);
      },
      onkeydown: (event) => this.#press(event) && event.preventDefault(),
      onblur: () => this.#show(null),
      onpointerdown: () => this.#show(null),
    });
    const onscroll = () => this.#place();
    this.element = h(
      "div",
      { class: "editor", onscroll },
      h("div", {}, this.#copy, this.input),
      completer && this.#list,
    );
    this.text = text;
  }

  get text() {
    return this.input.value;
  }

  set text(text) {
    this.input.value = text;
    this.#colour();
  }

  /**
   * Replaces a range, by default the selection, in a way that can be undone.
   * @param {string} text
   */
  insert(text, start = this.input.selectionStart, end = this.input.selectionEnd) {
    this.select(start, end);
    document.execCommand("insertText", false, text);
    this.#show(null);
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  select(start, end) {
    this.input.focus();
    this.input.setSelectionRange(start, end);
  }

  #colour() {
    const { text } = this;
    patch(
      this.#copy,
      colouredLines(text.length > MAX_COLOURED_LENGTH ? [{ kind: "", text, start: 0 }] : this.#tokens(text)),
    );
  }

  /** @param {boolean} isAsked */
  #suggest(isAsked) {
    const { text, input } = this;
    this.#show((text.length <= MAX_COLOURED_LENGTH && this.#completer?.(text, input.selectionStart, isAsked)) || null);
  }

  /**
   * Whether the key was for the suggestions. Tab otherwise moves on, as it does everywhere.
   * @param {KeyboardEvent} event
   */
  #press({ key, ctrlKey, metaKey, shiftKey, isComposing }) {
    const open = this.#open;
    if (key === " " && ctrlKey) this.#suggest(true);
    else if (!open || isComposing) return false;
    else if (key === "ArrowDown") this.#show(open, (this.#chosen + 1) % open.suggestions.length);
    else if (key === "ArrowUp") this.#show(open, (this.#chosen || open.suggestions.length) - 1);
    else if ((key === "Enter" || key === "Tab") && !ctrlKey && !metaKey && !shiftKey) this.#accept(open, this.#chosen);
    else {
      if (["Escape", "Enter", "ArrowLeft", "ArrowRight", "Home", "End"].includes(key)) this.#show(null);
      return false;
    }
    return true;
  }

  /**
   * @param {Completions} completions
   * @param {number} at
   */
  #accept({ from, suggestions }, at) {
    this.insert(suggestions[at].text, from);
  }

  /** @param {Completions | null} completions */
  #show(completions, chosen = 0) {
    const open = completions?.suggestions.length ? completions : null;
    [this.#open, this.#chosen, this.#list.hidden] = [open, chosen, !open];
    if (!open) return this.input.removeAttribute("aria-activedescendant");
    const options = open.suggestions.map(({ label, detail }, at) => {
      const onmousedown = (/** @type {Event} */ event) => (event.preventDefault(), this.#accept(open, at));
      const attributes = { id: `suggestion-${at}`, role: "option", "aria-selected": at === chosen, onmousedown };
      return h("li", attributes, h("span", {}, label), h("small", {}, detail));
    });
    fill(this.#list, options);
    this.input.setAttribute("aria-activedescendant", options[chosen].id);
    this.#place();
    options[chosen].scrollIntoView({ block: "nearest" });
  }

  /** Puts the suggestions under their word, which the copy can measure and the text area cannot. */
  #place() {
    if (!this.#open) return;
    const lines = this.text.slice(0, this.#open.from).split("\n");
    const line = this.#copy.children[lines.length - 1];
    const [texts, range] = [document.createTreeWalker(line, NodeFilter.SHOW_TEXT), new Range()];
    range.selectNode(line);
    for (let rest = lines[lines.length - 1].length; rest > 0 && texts.nextNode();) {
      const { length } = /** @type {Text} */ (texts.currentNode);
      range.setStart(texts.currentNode, Math.min(rest, length));
      range.collapse(true);
      rest -= length;
    }
    const { left, bottom } = range.getBoundingClientRect();
    this.#list.style.left = `${Math.min(left, innerWidth - this.#list.offsetWidth)}px`;
    this.#list.style.top = `${bottom}px`;
  }
}

/** @type {(label: string, text: string) => Editor} */
export const jsonEditor = (label, text) => new Editor(label, text, (json) => tokenize(json, JSON_TOKEN));
