// The jobs that wait, and how long those waited that have started.

import { changed, choose, viewAddress } from "../address.js";
import { NOTHING, amount, count, duration } from "../format.js";
import { html } from "../html.js";
import { Card, Nothing } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { minute } from "../time.js";
import { JobLink, describeGpus, runKey } from "./jobs.js";

export function Waiting({ queue, jobs, total }) {
  const columns = [
    { title: "Job", style: "text", cell: JobLink },
    { title: "In line", cell: (job) => (job.waiting?.place ? `#${job.waiting.place} in ${job.queue}` : job.queue) },
    { title: "User", style: "word", cell: (job) => job.user },
    {
      title: "Reason",
      style: "text",
      cell: ({ waiting }) => (waiting ? html`<span class="tag warn">${waiting.reason}</span><small class="brief">${waiting.message}</small>` : "None is recorded."),
    },
    { title: "GPUs", number: true, cell: describeGpus },
    { title: "Age", number: true, cell: (job) => duration(job.ageSeconds) },
    { title: "Expected start", number: true, cell: (job) => (job.waiting?.expectedStart ? minute(job.waiting.expectedStart) : NOTHING) },
  ];
  const actions = html`
    ${queue && html`<a class="chip" href=${changed({ queue: "" })} title="Show all queues">Only ${queue} ✕</a>`}
    ${total > jobs.length && html`<a href=${viewAddress("jobs", { queue, state: "waiting" })}>See all that have not started</a>`}`;
  return html`
    <${Card} title="Who waits" remark=${total > 0 && count(total, "job")} actions=${actions}>
      ${jobs.length ? html`<${Table} columns=${columns} rows=${jobs} keyOf=${runKey} />` : html`<${Nothing}>No job waits.<//>`}
    <//>`;
}

/** Without a `report` it offers to load one. */
export function PastWaits({ report }) {
  const wait = (title, field) => ({ title, number: true, cell: (row) => duration(row[field]), total: duration(report?.total[field]) });
  const columns = [
    { title: "Queue", cell: (row) => row.key, total: "All" },
    { title: "Jobs", number: true, cell: (row) => amount(row.jobs), total: amount(report?.total.jobs) },
    wait("Median", "p50WaitSeconds"),
    wait("Mean", "meanWaitSeconds"),
    wait("95% within", "p95WaitSeconds"),
    wait("Longest", "maxWaitSeconds"),
  ];
  const actions = html`<button onClick=${() => choose({ waits: !report })}>${report ? "Hide" : "Show"} the waits</button>`;
  return html`
    <${Card} title="Past waits" remark="of the jobs that started in the 7 days before" actions=${actions}>
      ${report && (report.rows.length ? html`<${Table} columns=${columns} rows=${report.rows} />` : html`<${Nothing}>No job started.<//>`)}
    <//>`;
}
