// What is shown follows from the address alone, so every view can be bookmarked or sent to someone.

import { TokenNeeded, get, keepToken } from "./api.js";
import { $, html, show } from "./dom.js";
import { DAY, addDays, amount, count, day, duration, midnight, moment, percent, sum, useZone } from "./format.js";
import { pendingGpus, showJobs, waitingOf } from "./jobs.js";
import { showMap } from "./map.js";
import { ranked, showUsage } from "./usage.js";

const REFRESH_MS = 30_000;
const PERIOD_NAMES = { hourly: "per hour", daily: "per day", weekly: "per week", monthly: "per month" };
const FINISHED_JOBS = 20;
let newestLoad = 0;
let shown = null;

function choose(changes) {
  const choices = { ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes };
  location.hash = new URLSearchParams(Object.entries(choices).filter(([, value]) => value)).toString();
}

const pickMoment = (time) => choose({ at: new Date(time).toISOString() });

/** Ranges count back from the newest stored event, so an old recording opens on its own last week. */
function readView(clusters) {
  const choices = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const chosen = clusters.filter((each) => !choices.cluster || each.cluster === choices.cluster);
  if (!chosen.length) throw new Error(`No cluster is named ${choices.cluster}.`);
  const newest = Math.max(...chosen.map((each) => Date.parse(each.knownUntil)));
  const days = choices.from ? null : Number(choices.days) || 7;
  const to = choices.to ?? day(newest);
  const from = choices.from ?? addDays(day(newest), 1 - days);
  const [start, end] = [midnight(from), midnight(addDays(to, 1))];
  const span = Math.round((end - start) / DAY);
  const period = span <= 8 ? "hourly" : span <= 190 ? "daily" : span <= 1100 ? "weekly" : "monthly";
  return { by: "user", ...choices, days, from, to, start, end, period, newest };
}

async function fetchReports(view) {
  const range = { cluster: view.cluster, from: view.from, to: view.to };
  const instant = { cluster: view.cluster, at: view.at };
  const labels = view.by === "label" ? ranked((await get("usage", { ...range, by: "label" })).rows) : [];
  const labelNames = [...new Set(labels.map((row) => row.key.split("=")[0]))].filter((name) => name !== "(none)");
  const label = view.label ?? labelNames[0];
  const by = view.by === "label" && label ? `label:${label}` : view.by;
  const byUser = get("usage", { ...range, by: "user" });
  const [users, totals, series, capacity, waits, nodes, jobs] = await Promise.all([
    byUser,
    by === "user" ? byUser : get("usage", { ...range, by }),
    get("usage", { ...range, by, period: view.period }),
    get("capacity", { ...range, by: "total" }),
    get("waits", { ...range, by: "total" }),
    get("nodes", instant).then((lists) => Object.values(lists).flat().filter((node) => node.totalGPUs > 0)),
    get("jobs", { ...instant, finished: FINISHED_JOBS }),
  ]);
  return { users, totals, series, capacity, waits, nodes, jobs, labelNames, label };
}

function showControls(view, clusters) {
  const options = clusters.map(({ cluster }) => html("option", { value: cluster }, cluster));
  show("#cluster", html("option", { value: "" }, clusters.length > 1 ? "all" : clusters[0].cluster), clusters.length > 1 && options);
  $("#cluster").value = clusters.length > 1 ? (view.cluster ?? "") : "";
  $("#from").value = view.from;
  $("#to").value = view.to;
  for (const button of $("#presets").children) button.ariaPressed = Number(button.dataset.days) === view.days;
  for (const button of $("#keys").children) button.ariaPressed = button.dataset.by === view.by;
  const time = view.at ? Date.parse(view.at) : view.newest;
  Object.assign($("#at"), { min: view.start, max: Math.min(view.end, view.newest), value: time });
  $("#latest").ariaPressed = !view.at;
  $("#moment").textContent = `at ${moment(time)}`;
  $("#controls").hidden = false;
}

function showFigures({ users, capacity, waits, nodes, jobs }, money) {
  const figure = (title, value, remark) =>
    html("div", { class: "card" }, html("span", {}, title), html("strong", {}, value), html("span", {}, remark));
  const [held, all] = [sum(nodes, "allocatedGPUs"), sum(nodes, "totalGPUs")];
  const waiting = waitingOf(jobs);
  const [unpriced, estimated] = [sum(users.rows, "unpricedGpuHours"), sum(users.rows, "estimatedGpuHours")];
  const share = percent(sum(users.rows, "gpuHours"), sum(capacity.rows, "capacityGpuHours"));
  const wait = waits.rows.find((row) => row.jobs > 0);
  show("#figures",
    figure("GPU-hours", amount(sum(users.rows, "gpuHours")), `${share} of capacity${estimated ? `, ${amount(estimated)} estimated` : ""}`),
    users.rows.some((row) => row.cost !== null)
      ? figure("Cost", money(sum(users.rows, "cost")), unpriced ? `and ${amount(unpriced)} unpriced GPU-hours` : "every hour has a price")
      : figure("Cost", "–", "no price applies"),
    figure("Median wait", wait ? duration(wait.p50WaitSeconds) : "–",
      wait ? `95% of ${count(wait.jobs, "job")} within ${duration(wait.p95WaitSeconds)}` : "no job started"),
    figure("GPUs held", `${amount(held)} of ${amount(all)}`, `on ${count(nodes.length, "node")}`),
    figure("Waiting jobs", amount(waiting.length), `asking for ${count(pendingGpus(waiting), "GPU")}`));
}

function showReports(view, reports) {
  const { currency } = reports.users;
  const money = (cost) => cost.toLocaleString("en", { style: "currency", currency, maximumFractionDigits: cost < 100 ? 2 : 0 });
  $("main").hidden = false;
  $("#usage-period").textContent = PERIOD_NAMES[view.period];
  show("#label", reports.labelNames.map((name) => html("option", { value: name }, name)));
  Object.assign($("#label"), { value: reports.label, hidden: !reports.labelNames.length });
  showFigures(reports, money);
  shown = () => showUsage({ ...view, series: reports.series.rows, totals: reports.totals.rows, money, pickMoment });
  shown();
  showMap(reports.nodes, ranked(reports.users.rows).map((row) => row.key));
  showJobs(reports.jobs, view.at);
}

async function load() {
  const turn = ++newestLoad;
  let problem = null;
  $("main").ariaBusy = true;
  try {
    const [clusters, { timezone }, scope] = await Promise.all([get("clusters"), get("billing"), get("scope")]);
    if (turn !== newestLoad) return;
    useZone(timezone);
    $("#zone").textContent = timezone;
    const owners = [scope.user, scope.team && `team ${scope.team}`].filter(Boolean);
    $("#scope").textContent = scope.admin ? "" : `Showing ${owners.join(" and ")}`;
    $("#empty").hidden = clusters.length > 0;
    if (clusters.length) {
      const view = readView(clusters);
      showControls(view, clusters);
      const reports = await fetchReports(view);
      if (turn === newestLoad) showReports(view, reports);
    }
  } catch (error) {
    problem = error;
  }
  if (turn !== newestLoad) return;
  // Old figures under new controls would mislead.
  if (problem) $("main").hidden = true;
  $("#sign-in").hidden = !(problem instanceof TokenNeeded);
  Object.assign($("#problem"), { textContent: problem?.message ?? "", hidden: !problem?.message });
  $("main").ariaBusy = false;
}

const on = (selector, event, act) => $(selector).addEventListener(event, act);
const chooseDates = () => $("#from").validity.valid && $("#to").validity.valid && choose({ from: $("#from").value, to: $("#to").value, days: "" });
on("#cluster", "change", ({ target }) => choose({ cluster: target.value }));
on("#presets", "click", ({ target }) => choose({ days: target.dataset.days, from: "", to: "" }));
on("#from", "change", chooseDates);
on("#to", "change", chooseDates);
on("#keys", "click", ({ target }) => choose({ by: target.dataset.by }));
on("#label", "change", ({ target }) => choose({ label: target.value }));
on("#at", "input", ({ target }) => ($("#moment").textContent = `at ${moment(target.valueAsNumber)}`));
on("#at", "change", ({ target }) => pickMoment(target.valueAsNumber));
on("#latest", "click", () => choose({ at: "" }));
on("#sign-in", "submit", (event) => {
  event.preventDefault();
  keepToken($("#token").value.trim());
  load();
});
addEventListener("hashchange", load);
addEventListener("resize", () => shown?.());
setInterval(() => {
  const busy = $("main").ariaBusy === "true" || document.activeElement.matches("input, select");
  if (!document.hidden && !busy && $("#sign-in").hidden) load();
}, REFRESH_MS);
load();
