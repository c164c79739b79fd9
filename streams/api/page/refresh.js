import { useLayoutEffect, useState } from "preact/hooks";
import { LONGEST_PATIENCE_SECONDS, ServerAway, TimedOut, TokenNeeded, get, serverTime } from "./api.js";

const REFRESH_MS = 30_000;
const RETRY_MS = 5_000;
const PATIENCE_SECONDS = 30;
// An open tab must not keep the server busy with a slow report.
const REST_PER_WORK = 5;

/**
 * Call `load(ask)` now, and again every 30 s while the tab is seen. A new `key` starts afresh.
 * A failure keeps the value only if that was loaded for the same key: old figures under new controls would mislead.
 */
export function useRefreshed(key, load) {
  const [state, setState] = useState({});
  const [attempt, setAttempt] = useState(0);
  const again = () => setAttempt((count) => count + 1);

  useLayoutEffect(() => {
    const done = new AbortController();
    const { signal } = done;
    const before = state.key === key ? state : {};
    const { patience = PATIENCE_SECONDS } = before;
    const started = performance.now();
    let timer;
    const whenSeen = () => (document.hidden ? document.addEventListener("visibilitychange", again, { signal }) : again());
    const settle = (next, delay) => {
      if (signal.aborted) return;
      setState({ ...next, key });
      if (delay) timer = setTimeout(whenSeen, delay);
    };
    const succeed = (value) =>
      settle({ value, patience, loadedAt: serverTime() }, Math.max(REFRESH_MS, REST_PER_WORK * (performance.now() - started)));
    const fail = (problem) => {
      if (problem instanceof TokenNeeded) return settle({ problem });
      // A report that is only slow gets its time in the end.
      const longer = problem instanceof TimedOut ? Math.min(2 * patience, LONGEST_PATIENCE_SECONDS) : patience;
      settle({ ...before, problem, patience: longer }, problem instanceof ServerAway ? RETRY_MS : REFRESH_MS);
    };
    load((report, parameters) => get(report, parameters, signal, patience)).then(succeed, fail);
    return () => {
      done.abort();
      clearTimeout(timer);
    };
  }, [key, attempt]);

  return { ...state, busy: state.key !== key, again };
}
