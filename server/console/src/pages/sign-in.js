// Asks for a password or a token.

import { request, setAuthorization } from "../api.js";
import { fill, h } from "../dom.js";
import { action, button, field, tabs } from "../widgets.js";

/** @type {(text: string) => string} */
const base64 = (text) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));

export function signInPage() {
  const name = h("input", { autocomplete: "username", autocapitalize: "off", required: true, autofocus: true });
  const password = h("input", { type: "password", autocomplete: "current-password", required: true });
  const token = h("input", { type: "password", autocomplete: "off", required: true });
  const [fields, errors] = [h("div", { class: "stack" }), h("div")];
  const choose = (/** @type {string} */ kind) =>
    fill(fields, kind === "Token" ? field("Token", token) : [field("Name", name), field("Password", password)]);
  choose("Password");

  const onsubmit = action(async () => {
    const pair = `${name.value}:${password.value}`;
    const authorization = token.isConnected ? `Bearer ${token.value.trim()}` : `Basic ${base64(pair)}`;
    await request("GET", "/whoami", { headers: { authorization } });
    setAuthorization(authorization);
    location.reload();
  }, errors);
  return h(
    "form",
    { class: "card stack sign-in", onsubmit },
    h("h1", {}, "Sign in to Gamay"),
    tabs(["Password", "Token"], "Password", choose),
    fields,
    errors,
    button("Sign in", null, { class: "primary", type: "submit" }),
  );
}
