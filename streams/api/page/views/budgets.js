import { exact, money, percent } from "../format.js";
import { html } from "../html.js";
import { Bar, Card } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { minute } from "../time.js";

const ownerOf = ({ user, team, queue }) => [user && `user ${user}`, team && `team ${team}`, queue && `queue ${queue}`].filter(Boolean).join(" in ");

/** Each budget once, as last recorded. One budget may apply to several queues. */
function budgetsOf(tree) {
  const found = new Map();
  for (const { cluster, history } of tree.toSorted((a, b) => Date.parse(a.changed) - Date.parse(b.changed))) {
    for (const budget of history.budgets ?? []) {
      const [used, limit] = budget.currency ? [budget.cost, budget.limitCost] : [budget.gpuHours, budget.limitGpuHours];
      const key = JSON.stringify([cluster, ownerOf(budget), budget.period, budget.currency, limit]);
      found.set(key, { ...budget, key, cluster, used, limit });
    }
  }
  return [...found.values()].sort((a, b) => b.spent - a.spent || b.used / b.limit - a.used / a.limit);
}

export function Budgets({ tree }) {
  const rows = budgetsOf(tree);
  const figure = (title, field) => ({
    title,
    number: true,
    cell: (row) => (row.currency ? money(row[field], row.currency) : `${exact(row[field])} GPU-hours`),
  });
  const state = ({ spent, whenSpent }) =>
    html`<span class="tag ${spent ? "bad" : "good"}">${spent ? `Spent: ${whenSpent === "last" ? "jobs go last" : "no job starts"}` : "Open"}</span>`;
  const columns = [
    { title: "Budget of", cell: ownerOf },
    new Set(rows.map((row) => row.cluster)).size > 1 && { title: "Cluster", cell: (row) => row.cluster },
    { title: "Period", cell: (row) => row.period },
    { title: "State", cell: state },
    { title: "Spent", style: "share", cell: (row) => html`<${Bar} part=${row.used} whole=${row.limit} tone=${row.spent ? "bad" : ""} />${percent(row.used, row.limit)}` },
    figure("Used", "used"),
    figure("Limit", "limit"),
    { title: "Renews", number: true, cell: (row) => minute(row.renews) },
  ];
  return rows.length > 0 && html`<${Card} title="Budgets"><${Table} columns=${columns} rows=${rows} keyOf=${(row) => row.key} /><//>`;
}
