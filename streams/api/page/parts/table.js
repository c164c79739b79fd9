import { useState } from "preact/hooks";
import { amount } from "../format.js";
import { html } from "../html.js";

const ROWS_ADDED = 1000;

/**
 * Each column has a `title` and a function `cell(row)`. It may be a `number`, and may have a `total`. A false one is left out.
 * `keyOf(row)` keeps a row's elements, and so the focus, through a refresh. On a phone each row becomes a block.
 */
export function Table({ columns: given, rows, rowsAtFirst = 100, keyOf = (_, index) => index }) {
  const [shown, setShown] = useState(rowsAtFirst);
  const columns = given.filter(Boolean);
  const cells = (content) =>
    columns.map((column, index) =>
      index
        ? html`<td class=${column.number ? "number" : column.style} data-title=${column.title}>${content(column)}</td>`
        : html`<th scope="row" class=${column.style}>${content(column)}</th>`);
  return html`
    <div class="table">
      <table>
        <thead><tr>${columns.map((column) => html`<th scope="col" class=${column.number ? "number" : null}>${column.title}</th>`)}</tr></thead>
        <tbody>${rows.slice(0, shown).map((row, index) => html`<tr key=${keyOf(row, index)}>${cells((column) => column.cell(row))}</tr>`)}</tbody>
        ${columns.some((column) => column.total) && html`<tfoot><tr>${cells((column) => column.total)}</tr></tfoot>`}
      </table>
    </div>
    ${rows.length > shown && html`
      <p class="pager">
        <span class="faint">${amount(shown)} of ${amount(rows.length)} rows</span>
        <button onClick=${() => setShown(shown + ROWS_ADDED)}>Show more</button>
      </p>`}`;
}
