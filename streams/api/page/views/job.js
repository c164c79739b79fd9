import { viewAddress } from "../address.js";
import { IN_USE_COLOR } from "../colors.js";
import { NOTHING, amount, capitalized, count, duration, exact, money, percent } from "../format.js";
import { html } from "../html.js";
import { Chart } from "../parts/chart.js";
import { Card, Figure, Figures, Nothing } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { inZone, second } from "../time.js";
import { Phase } from "./jobs.js";
import { Timeline } from "./timeline.js";

export const job = { title: "Job", tab: "jobs", time: "moment", Filters, load, Body };

async function load({ choices }, ask) {
  const details = await ask("jobs/timeline", { cluster: choices.in ?? choices.cluster, job: choices.job, uid: choices.uid, at: choices.at });
  return { ...details, logs: await ask("logs", { cluster: details.job.cluster, job_uid: details.job.jobUid }) };
}

function Filters({ choices }) {
  return html`<div class="title"><a href=${viewAddress("jobs")}>Jobs</a> / <h2>${choices.job}</h2></div>`;
}

// A request counts each slice of a shared card as a GPU, so only what is held explains the hours.
function describeSize({ boundPods, allocatedGpus, pods, requestedGpus }) {
  return boundPods
    ? `holds ${count(allocatedGpus, "GPU")} in ${count(boundPods, "pod")}`
    : `asked for ${count(requestedGpus, "GPU")} in ${count(pods, "pod")}`;
}

function Body({ currency, job, lines, waitSecondsByCause, timeline, logs }) {
  const waits = Object.entries(waitSecondsByCause);
  const { measuredGpuHours: measured, usedGpuHours: used, pods, activity } = timeline;
  const estimated = pods.some((pod) => pod.estimated);
  return html`
    <${Figures}>
      <${Figure} title="Cost" value=${money(job.cost, currency)}
        remark=${job.cost == null ? (job.gpuHours ? "no price applies" : "nothing is charged") : job.state === "finished" ? "in all" : "so far"} />
      <${Figure} title="GPU-hours" value=${exact(job.gpuHours)}
        remark=${estimated ? "with an estimated end" : describeSize(job)} />
      <${Figure} title="Utilization" value=${percent(used, measured)} remark=${measured ? `of ${count(measured, "sampled GPU-hour")}` : "nothing was sampled"} />
      <${Figure} title="Wait to start" value=${duration(waits.reduce((total, [, seconds]) => total + seconds, 0))}
        remark=${waits.length ? `most of it: ${waits[0][0]}` : "it started at once"} />
    <//>
    <${Card} title="Summary" remark=${html`<${Phase} ...${job} />`}>
      <dl>${lines.map(([term, text]) => html`<dt>${term}</dt><dd>${inZone(text)}</dd>`)}</dl>
    <//>
    <${Timeline} job=${job} ...${timeline} />
    ${activity.length > 0 && html`<${Utilization} activity=${activity} />`}
    <${Pods} job=${job} pods=${pods} logs=${logs} />`;
}

function Utilization({ activity }) {
  const columns = activity.map(({ start, end, utilization }) => ({
    start: Date.parse(start),
    end: Date.parse(end),
    layers: [{ name: "Utilization", color: IN_USE_COLOR, value: 100 * utilization }],
  }));
  return html`
    <${Card} title="GPU utilization" remark="the mean over its sampled GPUs">
      <${Chart} label="GPU utilization" columns=${columns} start=${columns[0].start} end=${Math.max(...columns.map((column) => column.end))}
        top=${100} height=${140} format=${(value) => `${Math.round(value)}%`} />
    <//>`;
}

function Pods({ job, pods, logs }) {
  const links = Map.groupBy(logs.links.filter((link) => /^https?:\/\//i.test(link.uri)), (link) => link.pod);
  const bound = new Set(pods.map((pod) => pod.pod));
  const rows = [...pods, ...[...links.keys()].filter((pod) => !bound.has(pod)).map((pod) => ({ pod }))];
  const onNode = (pod) => viewAddress("nodes", { cluster: job.cluster, q: pod.node, ...(pod.end && { at: pod.start }) });
  const columns = [
    { title: "Pod", cell: (pod) => pod.pod },
    { title: "Node", style: "word", cell: (pod) => (pod.node ? html`<a href=${onNode(pod)}>${pod.node}</a><small>${pod.model}</small>` : "on none yet") },
    { title: "State", cell: (pod) => (pod.end ? capitalized(pod.outcome || "ended") : pod.node ? "Bound" : NOTHING) },
    { title: "GPUs", number: true, cell: (pod) => amount(pod.gpus) },
    { title: "Start", number: true, cell: (pod) => (pod.start ? second(pod.start) : NOTHING) },
    { title: "End", number: true, cell: (pod) => (pod.end ? html`${second(pod.end)}${pod.estimated && html`<small class="warn">estimated</small>`}` : NOTHING) },
    { title: "GPU-hours", number: true, cell: (pod) => exact(pod.gpuHours) },
    links.size > 0 && {
      title: "Logs",
      style: "text links",
      cell: (pod) => links.get(pod.pod)?.map((link) => html`<a href=${link.uri} target="_blank" rel="noopener noreferrer">${link.name}</a>`),
    },
  ];
  return html`
    <${Card} title="Pods" remark=${pods.length > 0 && `on ${count(new Set(pods.map((pod) => pod.node)).size, "node")}`}>
      ${rows.length ? html`<${Table} columns=${columns} rows=${rows} />` : html`<${Nothing}>No pod has been on a node.<//>`}
      <div class="footnotes">${logs.withheld.map((cause) => html`<p>Log links: ${cause.replaceAll("`", "")}</p>`)}</div>
    <//>`;
}
