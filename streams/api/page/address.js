// What is shown follows from the address alone, so every view can be bookmarked or sent to someone.

import { useLayoutEffect, useState } from "preact/hooks";
import { queryOf } from "./api.js";

const CHOSEN = "chosen";
const SHARED_BY_VIEWS = ["cluster", "at", "days", "from", "to"];

/** Only `filter` may be repeated, and is a list. */
export function readChoices() {
  const given = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries([...given].filter(([, value]) => value)), filter: given.getAll("filter").filter(Boolean) };
}

const hashOf = (choices) => `#${queryOf(choices)}`;

/** The address of this view with some choices changed. A list goes back to its first page. */
export const changed = (changes) => hashOf({ ...readChoices(), page: "", ...changes });

/** The address of a view, with the present cluster and time. */
export function viewAddress(view, choices = {}) {
  const present = readChoices();
  return hashOf({ view, ...Object.fromEntries(SHARED_BY_VIEWS.map((name) => [name, present[name]])), ...choices });
}

/** Without a `uid`, the address is that of the run that was current at the time shown. */
export const jobAddress = ({ cluster, namespace, job, jobUid }) => viewAddress("job", { in: cluster, job: `${namespace}/${job}`, uid: jobUid });

/** With `replace`, Back skips the address that is left. */
export function choose(changes, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", changed(changes));
  dispatchEvent(new Event(CHOSEN));
}

export function useAddress() {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    for (const event of ["hashchange", CHOSEN]) addEventListener(event, () => setHash(location.hash));
  }, []);
  return hash;
}
