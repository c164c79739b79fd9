import { changed, choose } from "../address.js";
import { OTHER_COLOR, colorsFor } from "../colors.js";
import { amount, capitalized, count, exact, money, percent, roughMoney, sum } from "../format.js";
import { html } from "../html.js";
import { columnsOf } from "../parts/chart.js";
import { Bar, Card, Download, Figure, Figures, Nothing, Swatch } from "../parts/layout.js";
import { MeasureChoice, PERIOD_NAMES, RangeChart, measureOf } from "../parts/measure.js";
import { Doubts } from "../parts/notices.js";
import { Table } from "../parts/table.js";
import { InvoiceList, loadMonths } from "./invoices.js";

const KEYS = ["user", "team", "queue", "namespace", "label", "pool", "model", "kind", "job", "cluster"];
const DRAWN = 10;
const NONE = "(none)";

export const costs = { title: "Costs", tab: "costs", time: "range", Filters, load, Body };

async function load({ choices, range, scope }, ask) {
  const days = { cluster: choices.cluster, from: range.from, to: range.to };
  const asked = { ...days, filter: choices.filter };
  const labels = choices.by === "label" ? await labelNames(asked, ask) : [];
  const label = choices.label ?? labels[0];
  const by = choices.by === "label" && label ? `label:${label}` : (choices.by ?? "user");
  const [split, capacity, months] = await Promise.all([
    loadSplit({ ...asked, by }, range.period, ask),
    ask("capacity", { ...days, by: "total" }),
    loadMonths(scope, ask),
  ]);
  return { ...split, capacity, months, asked, by, labels, label };
}

async function labelNames(asked, ask) {
  const { rows } = await ask("usage", { ...asked, by: "label" });
  return [...new Set(rows.map((row) => row.key.split("=")[0]))].filter((name) => name !== NONE);
}

/** The totals of every value, and the periods of those that are drawn. The rest is drawn as what they leave of the whole. */
async function loadSplit(asked, period, ask) {
  const totals = await ask("usage", asked);
  const drawn = totals.rows.slice(0, DRAWN).map((row) => row.key);
  const more = totals.rows.length > DRAWN;
  const [series, whole] = await Promise.all([
    ask("usage", { ...asked, period, filter: [...asked.filter, ...(more ? drawn.map((key) => `${asked.by}=${key}`) : [])] }),
    more && ask("usage", { ...asked, period, by: "total" }),
  ]);
  return { totals, drawn, series: series.rows, whole: whole ? whole.rows.map((row) => ({ ...row, key: null })) : [] };
}

function Filters({ choices }) {
  return html`
    <label>
      Split by
      <select value=${choices.by ?? "user"} onChange=${({ target }) => choose({ by: target.value })}>
        ${KEYS.map((key) => html`<option value=${key}>${capitalized(key)}</option>`)}
      </select>
    </label>
    ${choices.filter.map((filter) => html`
      <a class="chip" href=${changed({ filter: choices.filter.filter((each) => each !== filter) })} title="Remove this filter">Only ${filter} ✕</a>`)}`;
}

function Body({ choices, range, totals, drawn, series, whole, capacity, months, asked, by, labels, label }) {
  const measure = measureOf(choices, totals);
  const colorOf = colorsFor(by, drawn);
  const layersOf = (rows) => {
    const named = drawn.map((key) => ({ name: key, color: colorOf(key), value: rows.find((row) => row.key === key)?.[measure] ?? 0 }));
    const rest = (rows.find((row) => row.key === null)?.[measure] ?? 0) - sum(named, "value");
    return [...named, { name: `${totals.rows.length - DRAWN} more`, color: OTHER_COLOR, value: rest }];
  };
  const days = `${range.from}-to-${range.to}`;
  const title = `Use by ${by.replace("label:", "label ")}`;
  const actions = html`
    ${labels.length > 0 && html`
      <select aria-label="Label" value=${label} onChange=${({ target }) => choose({ label: target.value })}>
        ${labels.map((name) => html`<option value=${name}>${name}</option>`)}
      </select>`}
    <${MeasureChoice} measure=${measure} report=${totals} />
    <${Download} report="usage/csv" parameters=${{ ...asked, by }} name="usage-${days}.csv">CSV<//>
    <${Download} report="usage/csv" parameters=${{ ...asked, by, period: "daily" }} name="usage-daily-${days}.csv">CSV by day<//>
    <${Download} report="focus" parameters=${asked} name="focus-${days}.csv">FOCUS<//>`;
  return html`
    <${Doubts} report=${totals} />
    <${Summary} totals=${totals} capacity=${capacity.total} />
    <${Card} title=${title} remark=${PERIOD_NAMES[range.period]} actions=${actions}>
      ${totals.rows.length ? html`
        <${RangeChart} label=${title} measure=${measure} report=${totals} range=${range} columns=${columnsOf([...series, ...whole], layersOf)} />
        <${Split} report=${totals} filters=${asked.filter} by=${by} measure=${measure} colorOf=${(key) => (drawn.includes(key) ? colorOf(key) : OTHER_COLOR)} />`
        : html`<${Nothing}>Nothing was held in this range.<//>`}
    <//>
    ${months && html`<${InvoiceList} months=${months} />`}`;
}

function Summary({ totals: { total, currency }, capacity }) {
  const { gpuHours = 0, cost, estimatedGpuHours: estimated, unpricedGpuHours: unpriced, measuredGpuHours: measured } = total;
  const priced = cost == null ? "no price applies" : unpriced ? `and ${count(unpriced, "unpriced GPU-hour")}` : "every hour has a price";
  return html`
    <${Figures}>
      <${Figure} title="Cost" value=${roughMoney(cost, currency)} remark=${priced} />
      <${Figure} title="GPU-hours" value=${amount(gpuHours)}
        remark="${percent(gpuHours, capacity.capacityGpuHours)} of capacity${estimated ? `, ${amount(estimated)} estimated` : ""}" />
      <${Figure} title="Utilization" value=${percent(total.usedGpuHours, measured)}
        remark=${measured ? `of ${count(measured, "sampled GPU-hour")}` : "nothing was sampled"} />
      <${Figure} title="Idle capacity" value=${capacity.idleCost == null ? amount(capacity.idleGpuHours) : roughMoney(capacity.idleCost, currency)}
        remark="${capacity.idleCost == null ? "GPU-hours" : count(capacity.idleGpuHours, "GPU-hour")} that no pod held" />
    <//>`;
}

function Split({ report: { rows, total, currency }, filters, by, measure, colorOf }) {
  const hours = (title, field) => ({ title, number: true, cell: (row) => exact(row[field]), total: exact(total[field]) });
  const optional = (title, field) => total[field] > 0 && hours(title, field);
  const utilization = (row) => percent(row.usedGpuHours, row.measuredGpuHours);
  const largest = rows.reduce((most, row) => Math.max(most, row[measure] ?? 0), 0);
  // The filters on other keys stay, so that the narrower view adds up to the row.
  const kept = filters.filter((filter) => !filter.startsWith(`${by}=`));
  const only = (row) =>
    changed({ ...(by === "cluster" ? { cluster: row.key, filter: kept } : { filter: [...kept, `${by}=${row.key}`] }), by: by === "user" ? "job" : "user" });
  const columns = [
    {
      title: capitalized(by.split(":")[0]),
      cell: (row) => html`<span class="named"><${Swatch} color=${colorOf(row.key)} /><a href=${only(row)}>${row.key}</a></span>`,
      total: "Total",
    },
    { title: "Share", style: "share", cell: (row) => html`<${Bar} part=${row[measure]} whole=${largest} color=${colorOf(row.key)} />${percent(row[measure], total[measure])}` },
    hours("GPU-hours", "gpuHours"),
    optional("Estimated", "estimatedGpuHours"),
    optional("Evicted", "preemptedGpuHours"),
    total.cost != null && optional("Unpriced", "unpricedGpuHours"),
    total.measuredGpuHours > 0 && { title: "Utilization", number: true, cell: utilization, total: utilization(total) },
    total.cost != null && { title: "Cost", number: true, cell: (row) => money(row.cost, currency), total: money(total.cost, currency) },
  ];
  return html`<${Table} columns=${columns} rows=${rows.toSorted((a, b) => b[measure] - a[measure])} rowsAtFirst=${20} keyOf=${(row) => row.key} />`;
}
