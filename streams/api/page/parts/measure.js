// Whether a chart over a range shows money or hours.

import { choose, viewAddress } from "../address.js";
import { amount, roughMoney } from "../format.js";
import { html } from "../html.js";
import { stamp } from "../time.js";
import { Chart } from "./chart.js";
import { Segments } from "./layout.js";

export const PERIOD_NAMES = { hourly: "per hour", daily: "per day", weekly: "per week", monthly: "per month" };

/** The field of a report's rows to draw: money, unless hours are chosen or nothing has a price. */
export const measureOf = (choices, report) => (report.total.cost != null && choices.measure !== "gpuHours" ? "cost" : "gpuHours");

export const MeasureChoice = ({ measure, report }) => report.total.cost != null && html`
  <${Segments} label="Measure" options=${[["cost", "Cost"], ["gpuHours", "GPU-hours"]]} value=${measure} pick=${(each) => choose({ measure: each })} />`;

/** A chart of a report whose bars lead to the nodes as they were then. */
export const RangeChart = ({ label, measure, report, range, columns }) => html`
  <${Chart} label=${label} columns=${columns} start=${range.start} end=${range.end} gaps=${report.gaps}
    format=${measure === "cost" ? (value) => roughMoney(value, report.currency) : amount}
    link=${(time) => viewAddress("nodes", { at: stamp(time) })} />`;
