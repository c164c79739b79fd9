import { html, nothing, show, swatch } from "./dom.js";
import { NAMED_COLORS, OTHER_COLOR, amount, colorsFor, sum } from "./format.js";

const MOST_NODES = 1000;
// What the server puts for the names of a pod that is not the viewer's.
const OTHER = "(other)";

/** `ranking` is the users by GPU-hours, so that each keeps the colour that the chart gives. */
export function showMap(nodes, ranking) {
  const holders = new Set(nodes.flatMap((node) => node.devices.flatMap((device) => device.holders.map((holder) => holder.user))));
  const users = [...new Set([...ranking, ...holders])].filter((user) => user !== OTHER);
  const colorOf = colorsFor(users);
  const severalClusters = new Set(nodes.map((node) => node.cluster)).size > 1;
  const bySize = nodes.toSorted((a, b) => b.totalGPUs - a.totalGPUs || a.name.localeCompare(b.name));
  const pools = Map.groupBy(bySize, (node) => (severalClusters ? `${node.cluster} / ${node.pool}` : node.pool));
  const drawnOfEach = Math.ceil(MOST_NODES / pools.size);
  show("#map", nodes.length
    ? [...pools].map(([name, members]) => pool(name, members, drawnOfEach, colorOf))
    : nothing("No GPU node is known at this moment."));

  const named = users.slice(0, NAMED_COLORS).filter((user) => holders.has(user));
  const key = (mark, text) => html("span", {}, mark, html("span", { class: "name" }, text));
  show("#map-legend",
    named.map((user) => key(swatch(colorOf(user)), user || "(none)")),
    holders.size > named.length && key(swatch(OTHER_COLOR), "other users"),
    key(html("i", { class: "swatch free" }), "free"),
    key(html("i", { class: "swatch failed" }), "failed"));
}

function pool(name, nodes, drawn, colorOf) {
  const models = [...new Set(nodes.map((node) => node.model).filter(Boolean))].join(", ");
  const held = `${amount(sum(nodes, "allocatedGPUs"))} of ${amount(sum(nodes, "totalGPUs"))}`;
  return html("div", { class: "pool" },
    html("h3", {}, name, html("span", { class: "faint" }, models ? `${models} · ${held}` : held)),
    html("div", {},
      nodes.slice(0, drawn).map((node) => tile(node, colorOf)),
      nodes.length > drawn && html("p", { class: "faint" }, `and ${nodes.length - drawn} more nodes`)));
}

function tile(node, colorOf) {
  const trouble = !node.status.startsWith("Ready") ? "not ready" : node.status.includes("SchedulingDisabled") ? "cordoned" : "";
  return html("div", { class: trouble ? "node closed" : "node" },
    html("p", {},
      html("span", { class: "name", title: node.name }, node.name),
      trouble && html("span", { class: "warn" }, trouble),
      html("span", { class: "faint" }, `${amount(node.allocatedGPUs)}/${amount(node.totalGPUs)}`)),
    html("div", { class: "gpus" }, node.devices.map((each) => card(each, colorOf))));
}

function card({ healthy, holders }, colorOf) {
  const who = ({ namespace, name, user }) => (namespace === OTHER ? "another job" : `${namespace}/${name} (${user})`);
  const held = holders.map((holder) => `${who(holder)}: ${amount(holder.share)}`);
  const title = [...(healthy ? [] : ["failed"]), ...held].join("\n") || "free";
  return html("div", { class: healthy ? "gpu" : "gpu failed", title, role: "img", "aria-label": title },
    holders.map(({ share, user }) => html("i", { style: { height: `${100 * share}%`, background: colorOf(user) } })));
}
