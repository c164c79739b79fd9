import { choose, viewAddress } from "../address.js";
import { forgetToken, hasToken, keepToken } from "../api.js";
import { capitalized } from "../format.js";
import { html } from "../html.js";

const TABS = ["jobs", "queues", "costs", "waste", "nodes"];

export function Header({ frame, tab, scope, skip }) {
  const owners = scope && !scope.admin && [scope.user, scope.team && `team ${scope.team}`].filter(Boolean).join(" and ");
  const signOut = () => {
    forgetToken();
    location.reload();
  };
  return html`
    <header>
      <button class="skip" onClick=${skip}>Skip to the content</button>
      <h1><img src="page/icon.svg" alt="" width="22" height="22" />slotstream</h1>
      <nav aria-label="Views">
        ${TABS.map((name) => html`<a href=${viewAddress(name)} aria-current=${name === tab ? "page" : null}>${capitalized(name)}</a>`)}
      </nav>
      <div>
        ${owners && html`<strong id="scope">Showing ${owners}</strong>`}
        ${frame && html`<${ClusterChoice} ...${frame} />`}
        ${scope && hasToken() && html`<button onClick=${signOut}>Sign out</button>`}
      </div>
    </header>`;
}

function ClusterChoice({ clusters, choices }) {
  const names = new Set([...(clusters.length > 1 ? clusters.map((each) => each.cluster) : []), choices.cluster ?? ""]);
  names.delete("");
  return html`
    <label>
      Cluster
      <select value=${choices.cluster ?? ""} onChange=${({ target }) => choose({ cluster: target.value })}>
        <option value="">${names.size ? "all" : clusters[0].cluster}</option>
        ${[...names].map((name) => html`<option value=${name}>${name}</option>`)}
      </select>
    </label>`;
}

export function SignIn({ again }) {
  const submit = (event) => {
    event.preventDefault();
    keepToken(event.target.elements.token.value.trim());
    again();
  };
  return html`
    <form class="card alone" onSubmit=${submit}>
      <h2>This server needs a token</h2>
      <p class="faint">It is kept in this tab alone, until you close it or sign out.</p>
      <input autocomplete="username" value="slotstream" hidden />
      <input name="token" type="password" autocomplete="current-password" aria-label="Token" pattern=${"\\s*[!-~]+\\s*"} required autofocus />
      ${" "}<button>Open</button>
    </form>`;
}
