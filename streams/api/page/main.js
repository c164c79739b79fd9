// The frame around the views. A view has a `title`, the `tab` that it is under, the `time` that it takes (a range or a
// moment), any `Filters`, a function `load(frame, ask)`, and a `Body` that is given the frame and what was loaded.

import { render } from "preact";
import { useState } from "preact/hooks";
import { readChoices, useAddress } from "./address.js";
import { TokenNeeded } from "./api.js";
import { useFocus } from "./focus.js";
import { html } from "./html.js";
import { Header, SignIn } from "./parts/header.js";
import { Freshness, Problem } from "./parts/notices.js";
import { MomentControls, RangeControls } from "./parts/time_controls.js";
import { useRefreshed } from "./refresh.js";
import { rangeOf, setZone } from "./time.js";
import { costs } from "./views/costs.js";
import { invoice } from "./views/invoices.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { nodes } from "./views/nodes.js";
import { queues } from "./views/queues.js";
import { waste } from "./views/waste.js";

const VIEWS = new Map(Object.entries({ jobs, job, queues, costs, invoice, waste, nodes }));

async function loadBasics(ask) {
  const [clusters, { currency, timezone }, scope] = await Promise.all([ask("clusters"), ask("billing"), ask("scope")]);
  setZone(timezone);
  return { clusters, currency, timezone, scope };
}

/** All that a view needs to know of the server and of the reader's choices. */
function frameOf(basics, choices) {
  const named = basics.clusters.filter((each) => each.cluster === choices.cluster);
  const chosen = named.length ? named : basics.clusters;
  const newest = Math.max(...chosen.map((each) => Date.parse(each.knownUntil)));
  return { ...basics, choices, chosen, newest, range: rangeOf(choices, newest) };
}

function loadView(view, frame, ask) {
  const { choices, chosen, range } = frame;
  if (!view) throw new Error(`There is no view named ${choices.view}.`);
  if (choices.cluster && chosen[0].cluster !== choices.cluster) throw new Error(`No cluster is named ${choices.cluster}.`);
  if (view.time === "range" && range.problem) throw new Error(range.problem);
  if (view.time === "moment" && choices.at && !(Date.parse(choices.at) >= 0)) throw new Error(`${choices.at} is not a time such as 2026-03-01T12:00:00Z.`);
  return view.load(frame, ask);
}

function App() {
  const address = useAddress();
  const choices = readChoices();
  const view = VIEWS.get(choices.view ?? "jobs");
  const [basics, setBasics] = useState(null);
  const { value, problem, loadedAt, busy, again } = useRefreshed(address, async (ask) => {
    const found = await loadBasics(ask);
    setBasics(found);
    if (!found.clusters.length) return null;
    const frame = frameOf(found, choices);
    return { view, frame, data: await loadView(view, frame, ask) };
  });
  const subject = choices.job ?? choices.month;
  const title = [subject, view?.title, "slotstream"].filter(Boolean).join(" · ");
  const main = useFocus(title);
  document.title = title;

  const locked = problem instanceof TokenNeeded;
  const frame = !locked && basics?.clusters.length > 0 && frameOf(basics, choices);
  const shown = value && value.view === view && value;
  return html`
    <${Header} frame=${frame} tab=${view?.tab} scope=${!locked && basics?.scope} skip=${() => main.current.focus()} />
    ${frame && view?.time && html`
      <div class="toolbar" key=${view.title}>
        <div>${view.Filters && html`<${view.Filters} ...${frame} />`}</div>
        <${view.time === "range" ? RangeControls : MomentControls} ...${frame} />
      </div>`}
    ${problem?.message && !busy && html`<${Problem} problem=${problem} loadedAt=${shown && loadedAt} again=${again} tab=${view?.tab} />`}
    ${frame && !problem && html`<${Freshness} clusters=${frame.chosen} />`}
    <main ref=${main} tabindex="-1" aria-busy=${busy} class=${problem && shown ? "stale" : ""}>
      ${locked && html`<${SignIn} again=${again} />`}
      ${value === null && html`
        <section class="card alone">
          <h2>Nothing is stored yet</h2>
          <p>Watch a cluster with <code>slotstream run</code>, or try <code>slotstream demo --serve</code>.</p>
        </section>`}
      ${shown ? html`<${view.Body} ...${shown.frame} ...${shown.data} />` : busy && html`<p class="nothing">Loading…</p>`}
    </main>`;
}

render(html`<${App} />`, document.getElementById("app"));
