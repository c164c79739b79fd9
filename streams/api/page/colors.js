const PALETTE = ["#4269d0", "#efb118", "#ff725c", "#2fa98c", "#a463f2", "#ff8ab7", "#97bbf5", "#9c6b4e", "#8fc93a", "#1f7f95"];
const GOLDEN_ANGLE = 137.5;
export const OTHER_COLOR = "#9498a0";

/** The causes of waste and of waits. */
export const CAUSES = {
  "no-demand": { color: "#8f9ab36b", meaning: "No waiting pod could have used the GPU" },
  fragmentation: { color: "#ff725c", meaning: "A job waited, but the free GPUs did not fit it" },
  reserved: { color: "#efb118", meaning: "Kept for another job, or for maintenance" },
  limit: { color: "#a463f2", meaning: "A limit, budget or hold kept a job from starting" },
  unavailable: { color: "#9c6b4e", meaning: "Cordoned, not ready, failed or in maintenance" },
  other: { color: "#7d8494", meaning: "No other cause is known to hold" },
  "held-idle": { color: "#97bbf5", meaning: "Held, and measured at under 5% utilization" },
  "lost-to-eviction": { color: "#ff8ab7", meaning: "Run by pods that were then evicted" },
  busy: { color: "#4269d0", meaning: "The GPUs that it could use were in use" },
};
export const IN_USE_COLOR = "#2fa98c";

/**
 * Give each of these values of a key, such as `user`, a colour, and return the function that looks it up.
 * The tab remembers them, so a value keeps its colour in every range and view.
 */
export function colorsFor(key, values) {
  const known = [...new Set([...JSON.parse(sessionStorage.getItem(`colors ${key}`) ?? "[]"), ...values])];
  sessionStorage.setItem(`colors ${key}`, JSON.stringify(known));
  const places = new Map(known.map((value, place) => [value, place]));
  return (value) => (places.has(value) ? nthColor(places.get(value)) : OTHER_COLOR);
}

const nthColor = (place) => PALETTE[place] ?? `oklch(${[58, 70, 80][place % 3]}% 0.13 ${(place * GOLDEN_ANGLE) % 360})`;
