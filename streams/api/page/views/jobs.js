import { choose, jobAddress } from "../address.js";
import { amount, capitalized, count, duration, exact, money } from "../format.js";
import { html } from "../html.js";
import { TextField } from "../parts/field.js";
import { Card, Nothing, Pager, Segments, pageOf } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { minute } from "../time.js";

const PAGE = 50;
const FILTERS = ["user", "queue", "namespace", "kind"];
const STATES = [["", "All"], ["running", "Running"], ["waiting", "Waiting"], ["finished", "Finished"]];
const TONES = { Running: "live", Succeeded: "good", Waiting: "warn", Restarting: "warn", Suspended: "warn", Failed: "bad", Preempted: "bad" };

export const jobs = { title: "Jobs", tab: "jobs", time: "moment", Filters, load, Body };

export const runKey = (job) => JSON.stringify([job.cluster, job.jobUid]);
export const JobLink = (job) => html`<a href=${jobAddress(job)}>${job.namespace}/${job.job}</a>`;
/** A training job's own phase, such as Created, does not say that it waits. */
export function Phase({ state, phase }) {
  const shown = state === "waiting" && phase !== "Suspended" ? "Waiting" : phase;
  return html`<span class="tag ${TONES[shown] ?? ""}">${shown}</span>`;
}

async function load({ choices }, ask) {
  const page = pageOf(choices, PAGE);
  const wanted = Object.fromEntries(["cluster", "at", "q", "state", ...FILTERS].map((name) => [name, choices[name]]));
  return { page, ...(await ask("jobs/search", { ...wanted, ...page })) };
}

function Filters({ choices }) {
  return html`
    <${TextField} name="q" label="Search by name" class="wide" choices=${choices} />
    <${Segments} label="State" options=${STATES} value=${choices.state ?? ""} pick=${(state) => choose({ state })} />`;
}

function Body({ choices, chosen, currency, page, jobs, total }) {
  const columns = [
    { title: "Job", cell: (job) => html`<${JobLink} ...${job} /><${Remark} ...${job} />` },
    { title: "State", cell: Phase },
    chosen.length > 1 && { title: "Cluster", cell: (job) => job.cluster },
    { title: "User", style: "word", cell: (job) => job.user },
    { title: "Queue", style: "word", cell: (job) => job.queue },
    { title: "Kind", cell: (job) => job.kind },
    { title: "GPUs", number: true, cell: describeGpus },
    { title: "Submitted", number: true, cell: (job) => minute(job.submitted) },
    { title: "Age", number: true, cell: (job) => duration(job.ageSeconds) },
    { title: "GPU-hours", number: true, cell: (job) => exact(job.gpuHours) },
    jobs.some((job) => job.cost != null) && { title: "Cost", number: true, cell: (job) => money(job.cost, currency) },
  ];
  const filters = FILTERS.map((name) => html`<${TextField} name=${name} label=${capitalized(name)} choices=${choices} />`);
  return html`
    <${Card} title="Jobs" remark=${count(total, "job")} actions=${html`<div class="filters">${filters}</div>`}>
      ${jobs.length ? html`<${Table} columns=${columns} rows=${jobs} keyOf=${runKey} />` : html`<${Nothing}>No job matches.<//>`}
      <${Pager} ...${page} total=${total} />
    <//>`;
}

export function describeGpus({ state, waiting, allocatedGpus, requestedGpus }) {
  if (state !== "running") return amount(requestedGpus);
  return waiting ? `${amount(allocatedGpus)} of ${amount(requestedGpus)}` : amount(allocatedGpus);
}

function Remark({ waiting, holdsGpusAfterFinishing, allocatedGpus, preemptions }) {
  if (holdsGpusAfterFinishing) return html`<small class="bad">finished, but still holds ${count(allocatedGpus, "GPU")}</small>`;
  if (waiting) return html`<small class="warn" title=${waiting.message}>${waiting.reason}</small>`;
  return preemptions > 0 && html`<small>evicted ${count(preemptions, "time")}</small>`;
}
