import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { sum } from "../format.js";
import { html } from "../html.js";
import { DAY, HOUR, MINUTE, day, instant, minute } from "../time.js";
import { Swatch } from "./layout.js";

const MARGIN = { left: 52, top: 8, bottom: 22 };
const LABEL_WIDTH = 110;
const STEPS = [1, 5, 15, 30, 60, 180, 360, 720].map((minutes) => minutes * MINUTE);

/**
 * Stacked bars over time. A column has a `start`, an `end` and `layers`, each with a `name`, `color` and `value`.
 * The pointer or the arrow keys read a column. If `link(time)` is given, a click or Enter follows it.
 */
export function Chart({ label, columns, start, end, format, gaps = [], link, height = 250, top }) {
  const [box, width] = useWidth();
  const [place, setPlace] = useState(null);
  const highest = top ?? (Math.max(...columns.map((column) => sum(column.layers, "value"))) || 1);
  const step = roundStep(highest / Math.floor(height / 50));
  const lines = Math.ceil(highest / step);
  const x = (time) => MARGIN.left + ((Math.min(end, Math.max(start, time)) - start) / (end - start)) * (width - MARGIN.left);
  const y = (value) => height - MARGIN.bottom - (value / (lines * step)) * (height - MARGIN.bottom - MARGIN.top);
  const across = (from, to) => ({ x: x(from), width: Math.max(1, x(to) - x(from)), y: MARGIN.top, height: y(0) - MARGIN.top });

  const active = columns[place];
  const href = (column) => link?.((column.start + column.end) / 2);
  const onKeyDown = (event) => {
    const to = { ArrowLeft: (place ?? columns.length) - 1, ArrowRight: (place ?? -1) + 1, Home: 0, End: columns.length - 1 }[event.key];
    if (to !== undefined) {
      event.preventDefault();
      setPlace(Math.min(columns.length - 1, Math.max(0, to)));
    } else if (event.key === "Enter" && active && link) location.hash = href(active);
  };
  // A finger cannot hover, so a tap only shows the figures, with a link among them.
  const onClick = (event, index) => (link && event.pointerType === "mouse" ? (location.hash = href(columns[index])) : setPlace(index));

  return html`
    <div class="chart" ref=${box} onPointerLeave=${({ pointerType }) => pointerType === "mouse" && setPlace(null)}
      onFocusOut=${({ relatedTarget }) => box.current?.contains(relatedTarget) || setPlace(null)}>
      <svg viewBox="0 0 ${width} ${height}" height=${height} role="img" tabindex="0" onKeyDown=${onKeyDown}
        aria-label="${label}. The arrow keys read its bars.">
        <pattern id="hatched" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)"><rect width="2" height="6" /></pattern>
        ${gaps.map((gap) => html`<rect class="gap" fill="url(#hatched)" ...${across(Date.parse(gap.start), Date.parse(gap.end))} />`)}
        ${Array.from({ length: lines + 1 }, (_, index) => index * step).map((value) => html`
          <line x1=${MARGIN.left} x2=${width} y1=${y(value)} y2=${y(value)} />
          <text x=${MARGIN.left - 8} y=${y(value) + 4} text-anchor="end">${format(value)}</text>`)}
        ${timeLabels(start, end, width).filter(([time]) => x(time) < width - 60).map(([time, text]) => html`
          <text x=${x(time)} y=${height - 5}>${text}</text>`)}
        ${columns.map((column, index) => html`
          <g class=${index === place ? "column active" : "column"} onPointerEnter=${() => setPlace(index)} onClick=${(event) => onClick(event, index)}>
            <rect ...${across(column.start, column.end)} />
            ${stack(column, x, y)}
          </g>`)}
      </svg>
      <div role="status">
        ${active && html`<${Tip} column=${active} format=${format} href=${href(active)} left=${x(active.start)} right=${x(active.end)} width=${width} />`}
      </div>
    </div>`;
}

/** Group a report's rows by period. `layersOf(rows)` gives the layers of one. */
export const columnsOf = (rows, layersOf) =>
  [...Map.groupBy(rows, (row) => row.start).values()]
    .map((own) => ({ start: Date.parse(own[0].start), end: Date.parse(own[0].end), layers: layersOf(own).filter((layer) => layer.value > 1e-9) }))
    .sort((a, b) => a.start - b.start);

function stack({ start, end, layers }, x, y) {
  const width = Math.max(0.5, (x(end) - x(start)) * 0.86);
  let below = 0;
  return layers.map(({ value, color }) => html`<rect x=${x(start)} width=${width} y=${y((below += value))} height=${y(0) - y(value)} fill=${color} />`);
}

function Tip({ column: { start, layers }, format, href, left, right, width }) {
  const side = left < width / 2 ? { left: `${right + 8}px` } : { right: `${width - left + 8}px` };
  return html`
    <div class="tip" style=${side}>
      <p><strong>${minute(start)}</strong>${layers.length > 1 && html`<strong>${format(sum(layers, "value"))}</strong>`}</p>
      ${layers.toReversed().map(({ name, color, value }) => html`<p><${Swatch} color=${color} /><span>${name}</span>${format(value)}</p>`)}
      ${href && html`<a href=${href} tabindex="-1">The GPUs then</a>`}
    </div>`;
}

function useWidth() {
  const box = useRef();
  const [width, setWidth] = useState(600);
  useLayoutEffect(() => {
    const measure = () => setWidth(Math.max(200, box.current.clientWidth));
    const observer = new ResizeObserver(measure);
    observer.observe(box.current);
    measure();
    return () => observer.disconnect();
  }, []);
  return [box, width];
}

/** Pairs of a round time and its text. */
function timeLabels(start, end, width) {
  const least = (end - start) / Math.max(2, Math.floor(width / LABEL_WIDTH));
  const step = STEPS.find((each) => each >= least && end - start <= 2 * DAY) ?? Math.ceil(least / DAY) * DAY;
  const labels = [];
  for (let time = instant(`${day(start)}T00:00`); time < end; time += step) {
    // After the clocks go back, whole days from the start end an hour before midnight.
    if (time >= start) labels.push([time, step < DAY && !minute(time).endsWith("00:00") ? minute(time).slice(11) : day(time + HOUR)]);
  }
  return labels;
}

function roundStep(rough) {
  const unit = 10 ** Math.floor(Math.log10(rough));
  return unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
}
