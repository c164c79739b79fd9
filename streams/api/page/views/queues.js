import { changed, viewAddress } from "../address.js";
import { amount, count, sum } from "../format.js";
import { html } from "../html.js";
import { Card, Figure, Figures, Nothing } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { DAY, stamp } from "../time.js";
import { Budgets } from "./budgets.js";
import { PastWaits, Waiting } from "./waiting.js";

export const queues = { title: "Queues", tab: "queues", time: "moment", load, Body };

async function load({ choices: { cluster, at, queue, waits }, newest }, ask) {
  const end = Date.parse(at) || newest;
  const [{ queues: tree, waiting }, past] = await Promise.all([
    ask("queues/waiting", { cluster, at, queue }),
    // It reads every job's events, so it waits to be asked for.
    waits && ask("waits", { cluster, from: stamp(end - 7 * DAY), to: stamp(end), by: "queue" }),
  ]);
  return { tree, waiting, past };
}

const gpus = (amounts) => amounts.gpus ?? 0;
const typedGuarantees = (queue) => Object.entries(queue.guarantee).filter(([name]) => name.startsWith("gpus/"));

/** The GPUs that a queue's guarantee does not cover. A guarantee of one model covers no other. */
function borrowed(queue) {
  const unused = typedGuarantees(queue).reduce((total, [name, most]) => total + Math.max(0, most - (queue.allocated[name] ?? 0)), 0);
  return Math.max(0, gpus(queue.allocated) - Math.max(0, gpus(queue.guarantee) - unused));
}

function Body({ choices, scope, tree: all, waiting, past }) {
  const missing = all.filter((queue) => !queue.defined && !queue.runningJobs);
  const tree = all.filter((queue) => !missing.includes(queue));
  const top = all.filter((queue) => queue.depth === 0);
  const total = (field) => top.reduce((before, queue) => before + gpus(queue[field]), 0);
  const leaves = tree.filter((queue) => isLeaf(queue, tree));
  const over = leaves.filter((queue) => gpus(queue.allocated) > gpus(queue.deserved) + 0.005);
  return html`
    ${missing.length > 0 && html`
      <div class="notice warn" role="note"><p>Jobs wait in queues that do not exist: ${missing.map((queue) => queue.queue).join(", ")}.</p></div>`}
    <${Figures}>
      <${Figure} title="GPUs in use" value=${amount(total("allocated"))} remark="by ${count(sum(top, "runningJobs"), "job")}" />
      <${Figure} title="Guaranteed" value=${amount(total("guarantee"))} remark="GPUs, used or not" />
      <${Figure} title="Over their share" value=${count(over.length, "queue")} remark="of ${amount(leaves.length)} that take jobs" />
      <${Figure} title="Waiting jobs" value=${amount(sum(top, "waitingJobs"))} remark="asking for ${count(total("pending"), "GPU")}" />
    <//>
    <${Card} title="Queues" remark=${scope.admin ? "in GPUs" : "in GPUs, counting everyone in them"}>
      ${tree.length ? html`<${Tree} tree=${tree} />` : html`<${Nothing}>No queue is recorded.<//>`}
    <//>
    <${Budgets} tree=${tree} />
    <${Waiting} queue=${choices.queue} ...${waiting} />
    <${PastWaits} report=${past} />`;
}

const isLeaf = (queue, tree) => !tree.some((each) => each.cluster === queue.cluster && each.parent === queue.queue);

function Tree({ tree }) {
  const scale = Math.max(1, ...tree.flatMap((queue) => [queue.allocated, queue.deserved, queue.guarantee].map(gpus)));
  const number = (title, value) => ({ title, number: true, cell: (queue) => amount(value(queue)) });
  // A parent's count includes the jobs of the queues below it, which a list of its own jobs lacks.
  const jobs = (title, field, address) => ({
    title,
    number: true,
    cell: (queue) => (queue[field] && isLeaf(queue, tree) ? html`<a href=${address(queue)}>${amount(queue[field])}</a>` : amount(queue[field])),
  });
  const columns = [
    { title: "Queue", cell: (queue) => html`<${Name} queue=${queue} leaf=${isLeaf(queue, tree)} />` },
    new Set(tree.map((queue) => queue.cluster)).size > 1 && { title: "Cluster", cell: (queue) => queue.cluster },
    { title: "Use and share", style: "gauge", cell: (queue) => html`<${Gauge} queue=${queue} scale=${scale} />` },
    number("In use", (queue) => gpus(queue.allocated)),
    number("Share", (queue) => queue.deserved.gpus),
    number("Guarantee", (queue) => queue.guarantee.gpus),
    number("Borrowed", borrowed),
    number("Limit", (queue) => queue.capability.gpus),
    number("Weight", (queue) => queue.weight),
    tree.some((queue) => queue.history.fairShare) && number("Past GPU-hours", (queue) => queue.history.fairShare?.gpuHours),
    jobs("Running", "runningJobs", ({ cluster, queue }) => viewAddress("jobs", { cluster, queue, state: "running" })),
    jobs("Waiting", "waitingJobs", ({ queue }) => changed({ queue })),
    number("Pending GPUs", (queue) => gpus(queue.pending)),
  ];
  return html`
    <${Table} columns=${columns} rows=${tree} keyOf=${(queue) => JSON.stringify([queue.cluster, queue.queue])} />
    <div class="legend">
      <span><i class="swatch covered" />guaranteed, in use</span>
      <span><i class="swatch borrowed" />borrowed</span>
      <span><i class="swatch deserved" />its share</span>
    </div>`;
}

const Name = ({ queue, leaf }) => html`
  <div style=${{ paddingLeft: `${18 * queue.depth}px` }}>
    ${leaf ? html`<a href=${viewAddress("jobs", { cluster: queue.cluster, queue: queue.queue })}>${queue.queue}</a>` : queue.queue}
    ${!queue.open && html` <span class="tag warn">${queue.defined ? "Closed" : "Not found"}</span>`}
    ${typedGuarantees(queue).map(([name, most]) => html`<small>${amount(most)} of ${name.slice("gpus/".length)} guaranteed</small>`)}
  </div>`;

function Gauge({ queue, scale }) {
  const length = (value) => `${(100 * value) / scale}%`;
  return html`
    <span class="bar">
      <i class="covered" style=${{ width: length(gpus(queue.allocated) - borrowed(queue)) }} />
      <i class="borrowed" style=${{ width: length(borrowed(queue)) }} />
      ${gpus(queue.deserved) > 0 && html`<i class="deserved" style=${{ left: length(gpus(queue.deserved)) }} />`}
    </span>`;
}
