// The small pieces that every view is made of.

import { useState } from "preact/hooks";
import { choose } from "../address.js";
import { download } from "../api.js";
import { amount } from "../format.js";
import { html } from "../html.js";

export const Card = ({ title, remark, actions, children }) => html`
  <section class="card" aria-label=${title}>
    <div class="heading">
      <h2>${title}</h2>
      <span class="faint">${remark}</span>
      ${actions}
    </div>
    ${children}
  </section>`;

export const Figures = ({ children }) => html`<section class="figures" aria-label="Summary">${children}</section>`;
export const Figure = ({ title, value, remark }) => html`
  <div class="card" role="group" aria-label=${title}><span>${title}</span><strong>${value}</strong><span>${remark}</span></div>`;

export const Nothing = ({ children }) => html`<p class="nothing">${children}</p>`;
export const Swatch = ({ color }) => html`<i class="swatch" style=${{ background: color }} />`;
export const Bar = ({ part, whole, color, tone = "" }) => html`
  <span class="bar ${tone}"><i style=${{ width: `${whole ? Math.min(100, (100 * part) / whole) : 0}%`, background: color }} /></span>`;

/** `options` are pairs of a value and its title. */
export const Segments = ({ label, options, value, pick }) => html`
  <div class="segments" role="group" aria-label=${label}>
    ${options.map(([each, title]) => html`<button aria-pressed=${each === value} onClick=${() => pick(each)}>${title}</button>`)}
  </div>`;

/** The `offset` and `limit` of the page that the address names. */
export function pageOf(choices, limit) {
  if (!/^[1-9]\d{0,8}$/.test(choices.page ?? "1")) throw new Error(`${choices.page} is not the number of a page.`);
  return { offset: (Number(choices.page ?? 1) - 1) * limit, limit };
}

export function Pager({ offset, limit, total }) {
  const [page, last] = [offset / limit + 1, Math.max(1, Math.ceil(total / limit))];
  const turn = (to) => {
    choose({ page: to > 1 && to });
    scrollTo(0, 0);
  };
  // A disabled button would drop the focus on the last page.
  const step = (title, to, possible) => html`
    <button aria-disabled=${!possible} onClick=${() => possible && turn(to)}>${title}</button>`;
  return (last > 1 || page > 1) && html`
    <nav class="pager" aria-label="Pages">
      ${step("Previous", Math.min(page - 1, last), page > 1)}
      <span class="faint">Page ${amount(page)} of ${amount(last)}</span>
      ${step("Next", page + 1, page < last)}
    </nav>`;
}

export function Download({ report, parameters, name, children }) {
  const [{ busy, problem }, setState] = useState({});
  const save = async () => {
    if (busy) return;
    setState({ busy: true });
    setState(await download(report, parameters, name).then(() => ({}), (problem) => ({ problem })));
  };
  return html`
    <button class="download" aria-disabled=${busy} title="Save ${name}" onClick=${save}>${children}</button>
    ${problem && html`<span class="bad" role="alert">${problem.message || "Sign in again."}</span>`}`;
}
