import { viewAddress } from "../address.js";
import { CAUSES, IN_USE_COLOR } from "../colors.js";
import { capitalized, duration, sum } from "../format.js";
import { html } from "../html.js";
import { Card, Swatch } from "../parts/layout.js";
import { inZone, minute, second } from "../time.js";

const TONES = { started: "good", waiting: "warn", preempted: "bad", drained: "bad", "bind-failed": "bad", "eviction-warning": "warn", "idle-warning": "warn" };
const ANNOUNCED = { preempted: "Would evict", placed: "Would place" };

/** A strip of a job's waits and runs, and its events below. */
export function Timeline({ job, spans, steps, stepsCut }) {
  const parts = spans.map(({ start, end, cause }) => ({
    start: Date.parse(start),
    seconds: (Date.parse(end) - Date.parse(start)) / 1000,
    name: cause ? `Waited: ${cause}` : "Ran",
    color: cause ? CAUSES[cause].color : IN_USE_COLOR,
  }));
  return html`
    <${Card} title="Timeline" remark=${stepsCut && `its last ${steps.length} events`}>
      ${parts.length > 0 && html`
        <div class="strip">
          ${parts.map(({ start, seconds, name, color }) => html`
            <i style=${{ flexGrow: seconds * 1000, background: color }} title="${name}, ${duration(seconds)} from ${second(start)}" />`)}
        </div>
        <p class="ends faint"><span>${minute(spans[0].start)}</span><span>${minute(spans.at(-1).end)}</span></p>
        <div class="legend">
          ${[...Map.groupBy(parts, (part) => part.name)].map(([name, own]) => html`
            <span><${Swatch} color=${own[0].color} />${name}, ${duration(sum(own, "seconds"))}</span>`)}
        </div>`}
      <ol class="steps">${steps.map((step) => html`<${Step} cluster=${job.cluster} ...${step} />`)}</ol>
    <//>`;
}

function Step({ cluster, time, type, text, carriedOut, evictedFor }) {
  const title = carriedOut ? (type === "preempted" ? "Evicted" : capitalized(type)) : (ANNOUNCED[type] ?? capitalized(type));
  // The server writes `another job` for one that the viewer may not see.
  const winner = evictedFor?.includes("/") && viewAddress("job", { in: cluster, job: evictedFor, at: time });
  return html`
    <li>
      <time class="faint">${second(time)}</time>
      <span><span class="tag ${(carriedOut && TONES[type]) || ""}">${title}</span></span>
      <span>${inZone(text)} ${winner && html`<a href=${winner}>Open ${evictedFor}</a>`}</span>
    </li>`;
}
