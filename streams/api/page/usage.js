import { $, html, nothing, show, svg, swatch } from "./dom.js";
import { DAY, HOUR, NAMED_COLORS, OTHER_COLOR, amount, colorsFor, day, minute, percent, sum } from "./format.js";

const HEIGHT = 250;
const MARGIN = { left: 44, top: 8, bottom: 22 };

export const ranked = (rows) => rows.filter((row) => row.gpuHours > 0).sort((a, b) => b.gpuHours - a.gpuHours);

export function showUsage({ series, totals, start, end, money, pickMoment }) {
  const order = ranked(totals);
  const keys = order.map((row) => row.key);
  show("#chart", order.length ? chart(series, keys, start, end, pickMoment) : nothing("No GPU was held in this range."));

  const colorOf = colorsFor(keys);
  const rest = order.slice(NAMED_COLORS);
  const total = sum(order, "gpuHours");
  const entry = (name, color, rows) =>
    html("li", {},
      swatch(color),
      html("span", { class: "name", title: name }, name),
      html("span", {}, amount(sum(rows, "gpuHours"))),
      html("span", { class: "faint" },
        rows.some((row) => row.cost !== null) ? money(sum(rows, "cost")) : percent(sum(rows, "gpuHours"), total)));
  show("#ranking",
    order.slice(0, NAMED_COLORS).map((row) => entry(row.key, colorOf(row.key), [row])),
    rest.length > 0 && entry(`${rest.length} more`, OTHER_COLOR, rest));
}

function chart(series, keys, start, end, pickMoment) {
  const width = $("#chart").clientWidth;
  const columns = [...Map.groupBy(series, (row) => row.period).values()];
  const highest = Math.max(...columns.map((rows) => sum(rows, "gpuHours")));
  const step = roundStep(highest / 5);
  const lines = Math.ceil(highest / step);
  const x = (time) => MARGIN.left + ((time - start) / (end - start)) * (width - MARGIN.left);
  const y = (hours) => HEIGHT - MARGIN.bottom - (hours / (lines * step)) * (HEIGHT - MARGIN.bottom - MARGIN.top);

  const grid = Array.from({ length: lines + 1 }, (_, index) => index * step).flatMap((hours) => [
    svg("line", { x1: MARGIN.left, x2: width, y1: y(hours), y2: y(hours) }),
    svg("text", { x: MARGIN.left - 8, y: y(hours) + 4, "text-anchor": "end" }, amount(hours)),
  ]);
  const bars = columns.map((rows) => column(rows, keys, x, y, pickMoment));
  return svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "GPU-hours over time" },
    grid, timeLabels(start, end, x, width), bars);
}

function column(rows, keys, x, y, pickMoment) {
  const from = Date.parse(rows[0].start);
  const to = Date.parse(rows[0].end);
  const box = { x: x(from), width: Math.max(0.5, (x(to) - x(from)) * 0.86) };
  const colorOf = colorsFor(keys);
  const named = keys.slice(0, NAMED_COLORS);
  const layers = [...named.map((key) => [key, rows.filter((row) => row.key === key)]), [null, rows.filter((row) => !named.includes(row.key))]]
    .map(([key, own]) => ({ key, hours: sum(own, "gpuHours") }))
    .filter((layer) => layer.hours > 0);
  let stacked = 0;
  const rectangles = layers.map(({ key, hours }) => {
    stacked += hours;
    return svg("rect", { ...box, y: y(stacked), height: y(0) - y(hours), fill: colorOf(key) });
  });
  const tip = [`${minute(from)}: ${amount(stacked)} GPU-hours`, ...layers.map(({ key, hours }) => `${key ?? "the rest"}: ${amount(hours)}`)];
  return svg("g", { class: "column", click: () => pickMoment((from + to) / 2) },
    svg("rect", { ...box, y: MARGIN.top, height: y(0) - MARGIN.top }), rectangles, svg("title", {}, tip.join("\n")));
}

function timeLabels(start, end, x, width) {
  const room = Math.max(1, Math.floor(width / 110));
  const oneDay = end - start <= DAY + HOUR;
  const step = oneDay ? DAY / (room >= 8 ? 8 : 2) : Math.ceil((end - start) / DAY / room) * DAY;
  const labels = [];
  for (let time = start; x(time) < width - 64; time += step) {
    // After the clocks go back, whole days from the start end an hour before midnight.
    labels.push(svg("text", { x: x(time), y: HEIGHT - 5 }, oneDay ? minute(time).slice(11) : day(time + HOUR)));
  }
  return labels;
}

function roundStep(rough) {
  const unit = 10 ** Math.floor(Math.log10(rough));
  return unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
}
