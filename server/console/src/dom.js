// Builds nodes. A string always becomes a text node, so no value is ever parsed as markup.

/** @typedef {Node | string | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {string | number | boolean | undefined | Record<string, string> | ((event: any) => unknown)} Attribute */
/**
 * @typedef {Record<string, Attribute>} Attributes
 *   A function is a listener, as in `onclick`; an object is the style.
 */

/** @type {(child: Child) => (Node | string)[]} */
const nodesOf = (child) => (Array.isArray(child) ? child.flatMap(nodesOf) : child ? [child] : []);

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Children} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (typeof value === "object") Object.entries(value).forEach((rule) => element.style.setProperty(...rule));
    else if (typeof value === "boolean" && !name.startsWith("aria-")) element.toggleAttribute(name, value);
    else if (value !== undefined) element.setAttribute(name, String(value));
  }
  fill(element, children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/** @type {(tag: keyof SVGElementTagNameMap, attributes: Attributes, ...children: Children) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(parent: Element, ...children: Children) => void} */
export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const node of nodesOf(children)) parent.append(node);
}

/**
 * Like `fill`, but changes only what differs, so that a live view keeps its focus, selection and scroll position.
 * An element that stays keeps its old listeners.
 * @type {(parent: Element, ...children: Children) => void}
 */
export function patch(parent, ...children) {
  const wanted = nodesOf(children).map((node) => (typeof node === "string" ? new Text(node) : node));
  wanted.forEach((fresh, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old instanceof HTMLElement && fresh instanceof HTMLElement && old.tagName === fresh.tagName) {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) {
        // The page's policy forbids the attribute, but not the property.
        if (name === "style") old.style.cssText = value;
        else old.setAttribute(name, value);
      }
      patch(old, [...fresh.childNodes]);
    } else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

const ICONS = {
  table: "M3 5h18v14H3zM3 10h18M9 10v9",
  query: "m4 7 5 5-5 5M12 18h8",
  cluster: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  play: "M7 4.5v15l12-7.5z",
  pause: "M8 5v14M16 5v14",
  stop: "M6 6h12v12H6z",
  plus: "M12 5v14M5 12h14",
  download: "M12 4v11m-5-5 5 5 5-5M5 20h14",
  commit: "M3 12h5m8 0h5M16 12a4 4 0 1 1-8 0 4 4 0 0 1 8 0",
  reload: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 3.5v5h-5",
  edit: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
  key: "M12 15a4 4 0 1 1-8 0 4 4 0 0 1 8 0M11 12l8-8m-3 3 3 3",
  check: "m5 12.5 4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6 6 18",
};

/** @typedef {keyof typeof ICONS} Icon */

/** @type {(name: Icon) => SVGElement} */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: ICONS[name] }));
