export class TokenNeeded extends Error {}

export const keepToken = (token) => sessionStorage.setItem("token", token);

/** Paths are relative, so that the page works behind a proxy that adds a prefix. */
export async function get(report, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/v1/${report}?${query}`, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.status === 401) throw new TokenNeeded(token ? "That token was refused." : "");
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.error ?? `The server answered ${response.status}.`);
}
