// Paths are relative, so that the page works behind a proxy that adds a prefix.

export const LONGEST_PATIENCE_SECONDS = 240;
const PASSING_STATUSES = [429, 502, 503, 504];

export class TokenNeeded extends Error {}
/** A failure that asking again may mend. */
export class ServerAway extends Error {}
export class TimedOut extends ServerAway {}

let clockLead = 0;
/** The time by the server's clock, since the reader's own may be wrong. */
export const serverTime = () => Date.now() + clockLead;

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const keepToken = (token) => sessionStorage.setItem("token", token);
export const forgetToken = () => sessionStorage.clear();

/** Empty parameters are left out, and a list repeats its parameter. */
export const queryOf = (parameters) =>
  new URLSearchParams(Object.entries(parameters).flatMap(([name, values]) => [values].flat().filter(Boolean).map((value) => [name, value])));

/** Ask for a report as JSON. */
export const get = (report, parameters, signal, seconds) =>
  withPatience(signal, seconds, async (limited) => (await ask(report, parameters, limited)).json());

/** Save a report as a file. A plain link could not send the token. Only the wait for its first part is limited. */
export async function download(report, parameters, name) {
  const response = await withPatience(null, LONGEST_PATIENCE_SECONDS, (limited) => ask(report, parameters, limited));
  const content = await response.blob().catch(() => Promise.reject(new ServerAway("The download broke off.")));
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function withPatience(signal, seconds, work) {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), seconds * 1000);
  try {
    return await work(signal ? AbortSignal.any([signal, late.signal]) : late.signal);
  } catch (error) {
    if (late.signal.aborted) throw new TimedOut(`The server did not answer within ${seconds} s.`);
    if (error instanceof TypeError) throw new ServerAway("The server cannot be reached.");
    if (error instanceof SyntaxError) throw new ServerAway("The answer is not the server's. If a proxy signs you in, reload the page.");
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

async function ask(report, parameters = {}, signal) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/v1/${report}?${queryOf(parameters)}`, { headers, signal });
  clockLead = Date.parse(response.headers.get("Date")) - Date.now() || 0;
  if (response.ok) return response;
  if (response.status === 401) throw new TokenNeeded(token ? "That token was refused." : "");
  const refusal = await response.json().catch(() => null);
  const cause = refusal?.error?.error;
  if (PASSING_STATUSES.includes(response.status)) throw new ServerAway(`The server is away: ${cause ?? `status ${response.status}`}.`);
  throw new Error(cause ?? `The server answered ${response.status}.`);
}
