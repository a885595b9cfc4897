// The nodes of a cluster, and where each key group is.

import { records } from "../api.js";
import { h } from "../dom.js";
import { count } from "../values.js";
import { card, chip, listing, live, pageHeader, stateBadge } from "../widgets.js";

/** @type {(nodes: any[]) => HTMLElement} */
const nodeList = (nodes) =>
  listing(nodes, [
    ["Node", ({ node }) => h("span", { class: "name" }, node)],
    ["State", ({ state }) => stateBadge(state)],
    ["HTTP", ({ http }) => http],
    ["gRPC", ({ grpc }) => grpc],
    ["Tags", ({ tags }) => tags && tags.split(",").map(chip)],
    ["Version", ({ version, protocol }) => `${version}, protocol ${protocol}`],
    ["Owns", (node) => count(node.groups_owned), "numeric"],
    ["Replicates", (node) => count(node.groups_replicated), "numeric"],
  ]);

/** @type {(copies: any[]) => HTMLElement} */
const placementList = (copies) =>
  listing(copies, [
    ["Table", (copy) => h("a", { class: "name", href: `#/tables/${copy.table_name}` }, copy.table_name)],
    ["Key group", (copy) => count(copy.key_group), "numeric"],
    ["Node", ({ node }) => node ?? "–"],
    ["Role", ({ role }) => chip(role)],
    ["State", ({ state }) => stateBadge(state)],
    ["Keys", ({ keys }) => (keys === null ? "–" : count(keys)), "numeric"],
    ["Rows", ({ rows }) => (rows === null ? "–" : count(rows)), "numeric"],
  ]);

/** @type {(signal: AbortSignal) => HTMLElement} */
export function clusterPage(signal) {
  const draw = async () => {
    const [nodes, copies] = await Promise.all([
      records("SELECT * FROM system.nodes ORDER BY node", signal),
      records("SELECT * FROM system.placement ORDER BY table_name, key_group, role, node", signal),
    ]);
    return [card("Nodes", nodeList(nodes)), card("Key groups", placementList(copies))];
  };
  const header = pageHeader("Cluster", "Each key group has one owner, which its replicas follow.");
  return h("div", { class: "page" }, header, live(3000, signal, draw));
}
