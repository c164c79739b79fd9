import { choose } from "../address.js";
import { html } from "../html.js";
import { DAY, MINUTE, instant, minute, stamp } from "../time.js";
import { Field } from "./field.js";
import { Segments } from "./layout.js";

const PRESETS = [[1, "1 day"], [7, "7 days"], [30, "30 days"], [365, "Year"]];
const SLIDER_MS = 7 * DAY;

export function RangeControls({ range, timezone }) {
  const date = (name) => html`
    <${Field} type="date" min="1970-01-01" max="2261-12-31" required value=${range[name]}
      changes=${(text) => ({ days: "", from: range.from, to: range.to, [name]: text })} />`;
  return html`
    <div>
      <${Segments} label="Time range" options=${PRESETS} value=${range.days} pick=${(days) => choose({ days, from: "", to: "" })} />
      <label>From ${date("from")}</label>
      <label>To ${date("to")}</label>
      <span class="faint">${timezone}</span>
    </div>`;
}

export function MomentControls({ choices, newest, timezone }) {
  const time = choices.at ? Date.parse(choices.at) : newest;
  const local = time >= 0 ? minute(time).replace(" ", "T") : "";
  const last = Math.floor(newest / MINUTE) * MINUTE;
  const first = Math.min(last - SLIDER_MS, Math.floor((time || last) / DAY) * DAY);
  return html`
    <div>
      <${Field} type="range" aria-label="Move through time" aria-valuetext=${local} min=${first} max=${last} step=${MINUTE}
        value=${time || last} changes=${(text) => ({ at: Number(text) < last && stamp(Number(text)) })} />
      <label>
        At
        <${Field} type="datetime-local" min="1970-01-02T00:00" max="2261-12-31T00:00" required value=${local}
          changes=${(text) => ({ at: stamp(instant(text)) })} />
      </label>
      <span class="faint">${timezone}</span>
      <button aria-pressed=${!choices.at} onClick=${() => choose({ at: "" })}>Latest</button>
    </div>`;
}
