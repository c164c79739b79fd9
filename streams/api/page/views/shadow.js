import { useState } from "preact/hooks";
import { choose, viewAddress } from "../address.js";
import { amount, capitalized, count, exact, money } from "../format.js";
import { html } from "../html.js";
import { Card, Segments } from "../parts/layout.js";
import { Table } from "../parts/table.js";

const REASONS_SHOWN = 3;
const MEANINGS = {
  sooner: "the GPUs, times how much earlier they would have started. It is waiting spared, not money",
  held: "all that the pods ran. They would have started later, by a time that cannot be known",
  evicted: "what the pods had run by then, which is lost unless they checkpoint",
  unbindable: "all that the pods ran. Bind mode could not have started them",
};

/** What shadow mode would have done differently. Without a `report` it offers to load one. */
export function Shadow({ report }) {
  const [by, setBy] = useState("team");
  const actions = html`
    ${report?.teams.length > 0 && html`<${Segments} label="Rows" options=${[["team", "Teams"], ["job", "Jobs"]]} value=${by} pick=${setBy} />`}
    <button onClick=${() => choose({ shadow: !report })}>${report ? "Hide" : "Show"} its report</button>`;
  return html`
    <${Card} title="Shadow mode" remark="what it would have done differently" actions=${actions}>
      ${report && html`<${Verdicts} by=${by} ...${report} />`}
    <//>`;
}

function Verdicts({ by, teams, jobs, currency, samePods, undecidedPods }) {
  const columns = [
    by === "job" && { title: "Job", cell: ({ job }) => html`<a href=${viewAddress("job", { job, at: "" })}>${job}</a>` },
    { title: "Team", cell: (row) => row.team },
    { title: "Verdict", cell: (row) => html`<span class="tag ${row.verdict === "sooner" ? "good" : "warn"}">${capitalized(row.verdict)}</span>` },
    { title: "Reasons", style: "text faint", cell: (row) => row.reasons.slice(0, REASONS_SHOWN).join("; ") },
    by === "team" && { title: "Jobs", number: true, cell: (row) => amount(row.jobs) },
    { title: "Pods", number: true, cell: (row) => amount(row.pods) },
    { title: "GPU-hours", number: true, cell: (row) => exact(row.gpuHours) },
    teams.some((row) => row.cost !== null) && { title: "Cost", number: true, cell: (row) => money(row.cost, currency) },
  ];
  return html`
    ${teams.length > 0 && html`<${Table} columns=${columns} rows=${by === "job" ? jobs : teams} />`}
    <div class="footnotes">
      ${Object.entries(MEANINGS).map(([verdict, meaning]) => teams.some((row) => row.verdict === verdict) && html`
        <p>${capitalized(verdict)}: ${meaning}.</p>`)}
      <p>${count(samePods, "pod")} would have started when they did, and ${amount(undecidedPods)} were bound before it had decided.</p>
    </div>`;
}
