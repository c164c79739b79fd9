import { get } from "./api.js";
import { $, html, nothing, show } from "./dom.js";
import { amount, count, duration, sum } from "./format.js";

const PHASE_STYLES = { Running: "good", Succeeded: "good", Restarting: "warn", Suspended: "warn", Failed: "bad" };
const MOST_ROWS = 200;
// A refresh draws the lists anew, and must not close what the reader has opened.
const opened = new Map();

/** Those that have not started, then those of which some pods still wait. */
export const waitingOf = (jobs) => [
  ...jobs.filter((job) => job.state === "waiting"),
  ...jobs.filter((job) => job.state !== "waiting" && job.waiting),
];
export const pendingGpus = (jobs) => sum(jobs, "requestedGpus") - sum(jobs, "allocatedGpus");

export function showJobs(jobs, at) {
  const training = jobs.filter((job) => job.training);
  list("#waiting", waitingOf(jobs), "No job waits.", (job) => waitingRow(job, at));
  list("#training", training, "No Kubeflow job is known.", trainingRow);
}

function list(section, jobs, whenEmpty, row) {
  $(`${section} .count`).textContent = jobs.length > MOST_ROWS ? `the first ${MOST_ROWS} of ${jobs.length}` : jobs.length || "";
  show(`${section} .rows`, jobs.length ? jobs.slice(0, MOST_ROWS).map(row) : nothing(whenEmpty));
}

function waitingRow(job, at) {
  const place = job.waiting?.place ? `#${job.waiting.place} in ${job.queue}` : job.queue;
  return expandable(`waiting ${job.jobUid}`, job,
    job.waiting && html("span", { class: "tag warn" }, job.waiting.reason),
    `${count(pendingGpus([job]), job.boundPods ? "more GPU" : "GPU")} · ${place} · ${duration(job.ageSeconds)}`,
    html("p", { class: "faint name" }, job.waiting?.message ?? "No reason is recorded."),
    async () => {
      const { lines } = await get("explain", { job: `${job.namespace}/${job.job}`, cluster: job.cluster, at });
      return definitions(lines);
    });
}

function trainingRow(job) {
  const roles = job.training.roles.map((role) => `${role.replicas} ${role.role}`).join(", ");
  return expandable(`training ${job.jobUid}`, job,
    html("span", { class: `tag ${PHASE_STYLES[job.phase] ?? ""}` }, job.phase),
    `${amount(job.gpuHours)} GPU-hours`,
    html("p", { class: "faint" }, `${job.kind} of ${job.user}: ${roles}`,
      job.holdsGpusAfterFinishing && html("span", { class: "bad" }, ` · finished, but still holds ${count(job.allocatedGpus, "GPU")}`)),
    async () => logLinks(await get("logs", { cluster: job.cluster, job_uid: job.jobUid })));
}

function logLinks({ links, withheld }) {
  const anchor = (link) => html("a", { href: link.uri, target: "_blank", rel: "noopener noreferrer" }, link.name);
  const byPod = Map.groupBy(links.filter((link) => /^https?:\/\//i.test(link.uri)), (link) => link.pod);
  const lines = [...[...byPod].map(([pod, own]) => [pod, own.map(anchor)]), ...withheld.map((cause) => ["Withheld", cause])];
  return definitions(lines.length ? lines : [["Logs", "No log provider is configured."]]);
}

const definitions = (lines) => html("dl", {}, lines.flatMap(([term, text]) => [html("dt", {}, term), html("dd", {}, text)]));

function expandable(key, job, tag, figures, remark, load) {
  const body = opened.get(key) ?? html("div", {});
  const name = `${job.namespace}/${job.job}`;
  const toggle = async ({ target }) => {
    if (!target.open) return opened.delete(key);
    opened.set(key, body);
    body.replaceChildren(await load().catch((error) => html("p", { class: "bad" }, error.message)));
  };
  const row = html("details", { toggle },
    html("summary", {},
      html("div", {}, html("span", { class: "name", title: name }, name), tag, html("span", { class: "faint" }, figures)),
      remark),
    body);
  row.open = opened.has(key);
  return row;
}
