import { choose } from "../address.js";
import { CAUSES, IN_USE_COLOR } from "../colors.js";
import { amount, capitalized, count, exact, money, percent, roughMoney, sum, sumKnown } from "../format.js";
import { html } from "../html.js";
import { columnsOf } from "../parts/chart.js";
import { Bar, Card, Download, Figure, Figures, Nothing, Segments, Swatch } from "../parts/layout.js";
import { MeasureChoice, PERIOD_NAMES, RangeChart, measureOf } from "../parts/measure.js";
import { Doubts } from "../parts/notices.js";
import { Table } from "../parts/table.js";
import { Shadow } from "./shadow.js";

const KEYS = ["cause", "reason", "pool", "model"];
const HELD = ["held-idle", "lost-to-eviction"];
const STACKED = [...HELD, "fragmentation", "reserved", "limit", "unavailable", "other", "no-demand"];
const ALLOCATED = { cost: "allocatedCost", gpuHours: "allocatedGpuHours" };

export const waste = { title: "Waste", tab: "waste", time: "range", Filters, load, Body };

async function load({ choices, range }, ask) {
  const asked = { cluster: choices.cluster, from: range.from, to: range.to };
  const by = choices.split ?? "cause";
  const [report, capacity, shadow] = await Promise.all([
    ask("waste", { ...asked, by, period: range.period }),
    ask("capacity", { ...asked, by: "total", period: range.period }),
    // It reads the whole history, so it waits to be asked for.
    choices.shadow && ask("shadow", { ...asked, jobs: true }),
  ]);
  return { report, capacity, shadow, asked, by };
}

function Filters({ choices }) {
  const options = KEYS.map((key) => [key, capitalized(key)]);
  return html`<${Segments} label="Split by" options=${options} value=${choices.split ?? "cause"} pick=${(split) => choose({ split })} />`;
}

function Body({ choices, scope, range, report, capacity, shadow, asked, by }) {
  const measure = measureOf(choices, report);
  // A viewer with a scope cannot tell how much of the others' hours was wasted.
  const inUse = scope.admin ? "In use" : "Other allocated";
  const layersOf = (rows) => {
    const ofCauses = (causes) => sum(rows.filter((row) => causes.includes(row.cause)), measure);
    return [
      { name: inUse, color: IN_USE_COLOR, value: sum(rows, ALLOCATED[measure]) - ofCauses(HELD) },
      ...STACKED.map((cause) => ({ name: capitalized(cause), color: CAUSES[cause].color, value: ofCauses([cause]) })),
    ];
  };
  const actions = html`
    <${MeasureChoice} measure=${measure} report=${report} />
    <${Download} report="waste/csv" parameters=${{ ...asked, by }} name="waste-${range.from}-to-${range.to}.csv">CSV<//>`;
  return html`
    <${Doubts} report=${report} />
    <${Summary} report=${report} capacity=${capacity.total} />
    <${Card} title="Capacity by cause" remark=${PERIOD_NAMES[range.period]} actions=${actions}>
      ${capacity.rows.length ? html`
        <${RangeChart} label="Capacity by cause" measure=${measure} report=${report} range=${range}
          columns=${columnsOf([...capacity.rows, ...report.rows], layersOf)} />
        <div class="legend"><span><${Swatch} color=${IN_USE_COLOR} />${inUse}</span></div>
        <${Causes} report=${report} by=${by} measure=${measure} />`
        : html`<${Nothing}>No GPU node is known in this range.<//>`}
    <//>
    ${report.advice.length > 0 && html`<${Advice} ...${report} />`}
    ${(report.shadowMode || shadow) && html`<${Shadow} report=${shadow} />`}`;
}

function Summary({ report: { rows, currency }, capacity }) {
  const figure = (title, own) => {
    const [hours, cost] = [sum(own, "gpuHours"), sumKnown(own, "cost")];
    const share = `${percent(hours, capacity.capacityGpuHours)} of capacity`;
    return cost === null
      ? html`<${Figure} title=${title} value=${amount(hours)} remark="GPU-hours, ${share}" />`
      : html`<${Figure} title=${title} value=${roughMoney(cost, currency)} remark="${count(hours, "GPU-hour")}, ${share}" />`;
  };
  const of = (...causes) => rows.filter((row) => causes.includes(row.cause));
  return html`
    <${Figures}>
      ${figure("Wasted", rows)}
      ${figure("Without demand", of("no-demand"))}
      ${figure("Kept from jobs", of("fragmentation", "reserved", "limit"))}
      ${figure("Held idle or evicted", of(...HELD))}
    <//>`;
}

function Causes({ report: { rows: periods, total, currency }, by, measure }) {
  const rows = [...Map.groupBy(periods, (row) => row.key).values()]
    .map((own) => ({ ...own[0], gpuHours: sum(own, "gpuHours"), unpricedGpuHours: sum(own, "unpricedGpuHours"), cost: sumKnown(own, "cost") }))
    .sort((a, b) => b[measure] - a[measure]);
  const hours = (title, field) => ({ title, number: true, cell: (row) => exact(row[field]), total: exact(total[field]) });
  const color = (row) => CAUSES[row.cause].color;
  const columns = [
    { title: "Cause", cell: (row) => html`<span class="named"><${Swatch} color=${color(row)} />${capitalized(row.cause)}</span>`, total: "Total" },
    by === "cause"
      ? { title: "Meaning", style: "text faint", cell: (row) => CAUSES[row.cause].meaning }
      : { title: capitalized(by), style: "text", cell: (row) => row[by] },
    { title: "Share", style: "share", cell: (row) => html`<${Bar} part=${row[measure]} whole=${rows[0][measure]} color=${color(row)} />${percent(row[measure], total[measure])}` },
    hours("GPU-hours", "gpuHours"),
    total.cost != null && total.unpricedGpuHours > 0 && hours("Unpriced", "unpricedGpuHours"),
    total.cost != null && { title: "Cost", number: true, cell: (row) => money(row.cost, currency), total: money(total.cost, currency) },
  ];
  return rows.length > 0 && html`<${Table} columns=${columns} rows=${rows} keyOf=${(row) => row.key} />`;
}

function Advice({ advice, currency }) {
  const columns = [
    { title: "Change", cell: (row) => html`<span class="named plain"><${Swatch} color=${CAUSES[row.cause].color} />${row.change}</span>` },
    { title: "GPU-hours", number: true, cell: (row) => exact(row.gpuHours) },
    advice.some((row) => row.cost !== null) && { title: "Cost", number: true, cell: (row) => money(row.cost, currency) },
  ];
  return html`<${Card} title="The changes that would win most" remark="each at most"><${Table} columns=${columns} rows=${advice} /><//>`;
}
