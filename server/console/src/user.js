// Who is signed in. Pages leave out what the server would refuse.

import { get } from "./api.js";

/** @typedef {"read" | "write" | "admin"} Right */
/** @typedef {{credentialsNeeded: boolean, name: string?, rights: Record<Right, string[]>}} User */

/** @type {User} */
let user;

export const identify = async () => (user = /** @type {User} */ (await get("/whoami")));

/**
 * Without a table, asks about the whole node.
 * @type {(right: Right, table?: string) => boolean}
 */
export const may = (right, table = "*") =>
  [...user.rights[right], ...user.rights.admin].some((name) => name === "*" || name === table.toLowerCase());
