import { changed, viewAddress } from "../address.js";
import { NOTHING, capitalized, count, money } from "../format.js";
import { html } from "../html.js";
import { Card, Download, Figure, Figures, Nothing } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { minute, moment } from "../time.js";

export const invoice = { title: "Invoice", tab: "costs", load, Body };

/** Invoices are addressed to teams, so a user who is in none has no list. */
export const loadMonths = (scope, ask) => (scope.admin || scope.team ? ask("invoices") : null);

const digitsOf = (decimal) => decimal?.split(".")[1]?.length ?? 0;
const asWritten = (decimal, currency) => money(decimal, currency, digitsOf(decimal));
const Status = ({ status }) => html`<span class="tag ${status === "closed" ? "good" : "warn"}">${capitalized(status)}</span>`;

const Files = ({ month, team }) => html`
  <span class="files">
    ${[["html", "HTML", "html"], ["csv", "CSV", "csv"], ["focus", "FOCUS", "focus.csv"]].map(([format, title, ending]) => html`
      <${Download} report="invoice/${format}" parameters=${{ month, team }} name="invoice-${month}${team ? `-${team}` : ""}.${ending}">${title}<//>`)}
  </span>`;

export function InvoiceList({ months }) {
  const columns = [
    { title: "Month", cell: ({ month }) => html`<a href=${viewAddress("invoice", { month })}>${month}</a>` },
    { title: "Status", cell: Status },
    { title: "Closed", cell: (row) => (row.closed ? minute(row.closed) : NOTHING) },
    { title: "Total", number: true, cell: (row) => asWritten(row.total, row.currency) },
    { title: "Files", number: true, cell: ({ month }) => html`<${Files} month=${month} />` },
  ];
  return html`
    <${Card} title="Invoices" remark="of all clusters; open a draft for its total so far">
      ${months.length ? html`<${Table} columns=${columns} rows=${months.toReversed()} keyOf=${(row) => row.month} />` : html`<${Nothing}>No month has any use.<//>`}
    <//>`;
}

function load({ choices: { month, team } }, ask) {
  return ask("invoice", { month, team });
}

function Body({ choices, scope, invoice, remarks }) {
  const { month, team, currency, lines } = invoice;
  const columns = [
    { title: "Team", cell: (line) => (team ? line.team : html`<a href=${changed({ team: line.team })}>${line.team}</a>`), total: "Total" },
    {
      title: "Item",
      style: "text",
      cell: (line) => html`
        ${line.description}
        ${line.class !== "usage" && html`<small>${capitalized(line.class)} for ${line.usageMonth}${line.reason && `: ${line.reason}`}</small>`}`,
    },
    { title: "Quantity", number: true, cell: (line) => `${line.quantity} ${line.unit}` },
    { title: "Price", number: true, cell: (line) => asWritten(line.price, currency) },
    { title: "Amount", number: true, cell: (line) => asWritten(line.amount, currency), total: asWritten(invoice.total, currency) },
  ];
  const actions = html`
    ${scope.admin && choices.team && html`<a class="chip" href=${changed({ team: "" })} title="Show all teams">Only ${team} ✕</a>`}
    <${Files} month=${month} team=${team} />`;
  return html`
    <div class="title"><a href=${viewAddress("costs")}>Costs</a> / <h2>Invoice ${invoice.id}</h2> <${Status} ...${invoice} /></div>
    ${remarks.length > 0 && html`<div class="notice warn" role="note">${remarks.map((remark) => html`<p>${remark}</p>`)}</div>`}
    <${Figures}>
      <${Figure} title="Total" value=${asWritten(invoice.total, currency)} remark=${invoice.closed ? `closed ${moment(invoice.closed)}` : "so far: a draft may change"} />
      <${Figure} title="Month" value=${month} remark="in ${invoice.timezone}" />
      <${Figure} title="Addressed to" value=${team ?? count(new Set(lines.map((line) => line.team)).size, "team")} remark="by ${invoice.issuer}" />
    <//>
    <${Card} title="Lines" actions=${actions}>
      ${lines.length ? html`<${Table} columns=${columns} rows=${lines} />` : html`<${Nothing}>Nothing is charged.<//>`}
      <p class="faint">${invoice.note}</p>
    <//>`;
}
