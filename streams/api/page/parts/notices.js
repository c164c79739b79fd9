// What the reader must know before trusting the figures.

import { ServerAway, TokenNeeded, serverTime } from "../api.js";
import { count, duration, exact, sum } from "../format.js";
import { html } from "../html.js";
import { MINUTE, moment } from "../time.js";

const OLD_MS = 5 * MINUTE;
const LISTED = 5;

/** `loadedAt` is set if the figures of an earlier answer are still shown. */
export function Problem({ problem, loadedAt, again, tab = "jobs" }) {
  const passing = loadedAt || problem instanceof ServerAway;
  return html`
    <div class="notice bad">
      <p role="alert">
        ${problem.message}${loadedAt && ` These figures are from ${moment(loadedAt)}.`}${passing && " The page keeps trying."}
      </p>
      ${passing ? html`<button onClick=${again}>Try now</button>` : !(problem instanceof TokenNeeded) && html`<a href="#view=${tab}">Start afresh</a>`}
    </div>`;
}

export function Freshness({ clusters }) {
  const age = (cluster) => serverTime() - Date.parse(cluster.knownUntil);
  const old = clusters.filter((cluster) => cluster.live && age(cluster) > OLD_MS);
  return old.length > 0 && html`
    <div class="notice warn" role="status">
      ${old.map((cluster) => html`
        <p>Cluster ${cluster.cluster} was last heard from ${duration(age(cluster) / 1000)} ago. Its figures end at ${moment(cluster.knownUntil)}.</p>`)}
    </div>`;
}

/** A report's gaps and its doubts about nodes, in the command line's words. */
export function Doubts({ report: { gaps, warnings } }) {
  const [moreGaps, moreWarnings] = [gaps.slice(LISTED), warnings.slice(LISTED)];
  return gaps.length + warnings.length > 0 && html`
    <div class="notice warn" role="note">
      ${gaps.slice(0, LISTED).map((gap) => html`<p>Cluster ${gap.cluster} was not watched from ${moment(gap.start)} to ${moment(gap.end)}.</p>`)}
      ${moreGaps.length > 0 && html`<p>And ${count(moreGaps.length, "more gap")}, of ${exact(sum(moreGaps, "hours"))} hours.</p>`}
      ${warnings.slice(0, LISTED).map((each) => html`<p>Node ${each.node} of cluster ${each.cluster}: ${each.warning}</p>`)}
      ${moreWarnings.length > 0 && html`<p>And ${count(moreWarnings.length, "more warning")} about nodes.</p>`}
    </div>`;
}
