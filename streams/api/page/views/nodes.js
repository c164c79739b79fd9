import { changed, choose } from "../address.js";
import { amount, count, percent } from "../format.js";
import { html } from "../html.js";
import { TextField } from "../parts/field.js";
import { Card, Figure, Figures, Nothing, Pager, Segments, pageOf } from "../parts/layout.js";
import { moment } from "../time.js";
import { GpuMap } from "./gpu_map.js";

const PAGE = 120;

export const nodes = { title: "Nodes", tab: "nodes", time: "moment", Filters, load, Body };

async function load({ choices }, ask) {
  const { cluster, at, pool, q, troubled } = choices;
  const page = pageOf(choices, PAGE);
  return { page, map: await ask("nodes/map", { cluster, at, pool, q, troubled, ...page }) };
}

function Filters({ choices }) {
  return html`
    <${TextField} name="q" label="Node, job or user" class="wide" choices=${choices} />
    <${Segments} label="Nodes" options=${[["", "All"], ["true", "Need attention"]]} value=${choices.troubled ?? ""} pick=${(troubled) => choose({ troubled })} />`;
}

function Body({ choices, newest, page, map }) {
  const { totals, pools, troubled, matching } = map;
  const names = new Set([...pools.map((each) => each.pool), ...(choices.pool ? [choices.pool] : [])]);
  const actions = names.size > 1 && html`
    <label>
      Pool
      <select value=${choices.pool ?? ""} onChange=${({ target }) => choose({ pool: target.value })}>
        <option value="">all</option>
        ${[...names].map((name) => html`<option value=${name}>${name}</option>`)}
      </select>
    </label>`;
  return html`
    <${Figures}>
      <${Figure} title="GPUs held" value="${amount(totals.allocatedGpus)} of ${amount(totals.gpus)}"
        remark="${percent(totals.allocatedGpus, totals.gpus)}, on ${count(totals.nodes, "node")}" />
      <${Figure} title="Available" value=${amount(totals.availableGpus)} remark="free, healthy and not cordoned" />
      <${Figure} title="Failed GPUs" value=${amount(totals.unhealthyGpus)} remark="${percent(totals.unhealthyGpus, totals.gpus)} of all" />
      <${Figure} title="Need attention" value=${troubled ? html`<a href=${changed({ troubled: "true", q: "", pool: "" })}>${count(troubled, "node")}</a>` : "None"}
        remark="faults, cordons and maintenance" />
    <//>
    <${Card} title="GPUs" remark="${count(matching, "node")} at ${moment(choices.at ?? newest)}" actions=${actions}>
      ${map.nodes.length
        ? html`<${GpuMap} nodes=${map.nodes} pools=${pools} />`
        : html`<${Nothing}>${totals.nodes ? "No node matches." : "No GPU node is known at this moment."}<//>`}
      <${Pager} ...${page} total=${matching} />
    <//>`;
}
