// The nodes as tiles, with a square for each GPU that is filled in the colours of its holders.

import { useRef, useState } from "preact/hooks";
import { jobAddress } from "../address.js";
import { OTHER_COLOR, colorsFor } from "../colors.js";
import { OTHER, amount } from "../format.js";
import { html } from "../html.js";
import { Swatch } from "../parts/layout.js";
import { minute } from "../time.js";

const IN_LEGEND = 24;

const keyOf = (...parts) => JSON.stringify(parts);
const userOf = (holder) => holder.user || "(none)";
const canOpen = (holder) => holder.namespace !== OTHER && holder.job !== "";
const holderName = (holder) => (holder.namespace === OTHER ? "another job" : `${holder.namespace}/${holder.job || holder.pod}`);

export function GpuMap({ nodes, pools }) {
  const [picked, setPicked] = useState(null);
  const panel = useRef();
  const holders = nodes.flatMap((node) => node.cards.flatMap((card) => card.holders));
  const users = [...new Set(holders.map(userOf))].filter((user) => user !== OTHER);
  const colorOf = colorsFor("user", users);
  const severalClusters = new Set(pools.map((pool) => pool.cluster)).size > 1;
  const members = Map.groupBy(nodes, (node) => keyOf(node.cluster, node.pool));
  const pickedNode = nodes.find((node) => keyOf(node.cluster, node.name) === picked?.node);
  const pickedCard = pickedNode?.cards.find((card) => card.id === picked.card);

  const pick = (node, card) => setPicked({ node: keyOf(node.cluster, node.name), card: card.id });
  const open = (node, card) => {
    pick(node, card);
    const jobs = new Set(card.holders.map((holder) => canOpen(holder) && jobAddress({ cluster: node.cluster, ...holder })));
    const [only] = jobs;
    if (jobs.size === 1 && only) location.hash = only;
    else panel.current.querySelector("a")?.focus();
  };
  return html`
    <div class="map" onKeyDown=${moveAmongGpus}>
      ${pools.map((pool) => members.has(keyOf(pool.cluster, pool.pool)) && html`
        <div class="pool" key=${keyOf(pool.cluster, pool.pool)}>
          <h3>
            ${severalClusters && `${pool.cluster} / `}${pool.pool}${" "}
            <span class="faint">${[...pool.models, `${amount(pool.allocatedGpus)} of ${amount(pool.gpus)}`].join(" · ")}</span>
          </h3>
          <div>${members.get(keyOf(pool.cluster, pool.pool)).map((node) => html`
            <${Tile} key=${node.name} node=${node} mixed=${pool.models.length > 1} colorOf=${colorOf} pick=${pick} open=${open} />`)}
          </div>
        </div>`)}
    </div>
    <div class="legend">
      ${users.slice(0, IN_LEGEND).map((user) => html`<span><${Swatch} color=${colorOf(user)} />${user}</span>`)}
      ${users.length > IN_LEGEND && html`<span>and ${users.length - IN_LEGEND} more</span>`}
      ${holders.some((holder) => holder.user === OTHER) && html`<span><${Swatch} color=${OTHER_COLOR} />other users</span>`}
      <span><i class="swatch free" />free</span>
      <span><i class="swatch failed" />failed</span>
    </div>
    <div class="holders" ref=${panel} role="group" aria-label="Holders">
      ${pickedCard
        ? html`<${Holders} node=${pickedNode} card=${pickedCard} colorOf=${colorOf} />`
        : html`<span class="faint">Click or tap a GPU to open its job. Tab and the arrow keys reach each one.</span>`}
    </div>`;
}

/** Tab goes from node to node, and these keys from GPU to GPU. */
function moveAmongGpus(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const gpus = [...event.currentTarget.querySelectorAll(".gpu")];
  gpus[gpus.indexOf(event.target) + step]?.focus();
}

function Tile({ node, mixed, colorOf, pick, open }) {
  const { status, maintenance, warnings } = node;
  const closed = !status.startsWith("Ready") ? "not ready" : status.includes("SchedulingDisabled") ? "cordoned" : maintenance?.begun && "in maintenance";
  return html`
    <div class=${closed ? "node closed" : "node"} role="group" aria-label=${node.name}>
      <p>
        <span class="name">${node.name}</span>
        ${closed && html`<span class="warn">${closed}</span>`}
        <span class="faint">${amount(node.allocatedGpus)}/${amount(node.gpus)}</span>
      </p>
      <div class="gpus">
        ${node.cards.map((card, index) => {
          const state = [!card.healthy && "failed", ...card.holders.map(holderName)].filter(Boolean).join(", ") || "free";
          return html`
            <button class=${card.healthy ? "gpu" : "gpu failed"} tabindex=${index ? -1 : 0} aria-label="GPU ${card.id}: ${state}" title=${state}
              onFocus=${() => pick(node, card)} onClick=${() => open(node, card)}>
              ${card.holders.map((holder) => html`<i style=${{ height: `${100 * holder.share}%`, background: colorOf(userOf(holder)) }} />`)}
            </button>`;
        })}
      </div>
      ${mixed && html`<small>${node.model}</small>`}
      ${maintenance && html`
        <small class="warn">
          Maintenance from ${minute(maintenance.start)} to ${minute(maintenance.end)}
          ${maintenance.author && `, by ${maintenance.author}`}${maintenance.reason && `: ${maintenance.reason}`}
        </small>`}
      ${warnings.map((warning) => html`<small class="warn">${warning}</small>`)}
    </div>`;
}

const Holders = ({ node, card, colorOf }) => html`
  <strong>${node.name}, GPU ${card.id}</strong>
  ${!card.healthy && html`<span class="bad">failed</span>`}
  ${card.healthy && !card.holders.length && html`<span class="faint">free</span>`}
  ${card.holders.map((holder) => html`
    <span class="named">
      <${Swatch} color=${colorOf(userOf(holder))} />
      ${canOpen(holder) ? html`<a href=${jobAddress({ cluster: node.cluster, ...holder })}>${holderName(holder)}</a>` : holderName(holder)}
      <span class="faint">${[holder.user !== OTHER && holder.user, holder.share < 1 && `${amount(holder.share)} of it`].filter(Boolean).join(", ")}</span>
    </span>`)}
  ${card.holders.some((holder) => !holder.exact) && html`<span class="faint">The cluster does not record which of the node's cards.</span>`}`;
