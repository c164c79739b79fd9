export const HOUR = 3600_000;
export const DAY = 24 * HOUR;

const PALETTE = ["#4269d0", "#efb118", "#ff725c", "#2fa98c", "#a463f2", "#ff8ab7", "#97bbf5", "#9c6b4e", "#8fc93a", "#1f7f95"];
export const OTHER_COLOR = "#9498a0";
export const NAMED_COLORS = PALETTE.length;

/** The first keys get a colour each; the rest share grey. */
export function colorsFor(keys) {
  const colors = new Map(keys.slice(0, NAMED_COLORS).map((key, index) => [key, PALETTE[index]]));
  return (key) => colors.get(key) ?? OTHER_COLOR;
}

export const amount = (value) => value.toLocaleString("en", { maximumFractionDigits: value >= 100 ? 0 : value >= 10 ? 1 : 2 });
export const count = (value, noun) => `${amount(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
export const sum = (rows, field) => rows.reduce((total, row) => total + (row[field] ?? 0), 0);
export const day = (time) => new Date(time).toISOString().slice(0, 10);
export const minute = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");

export function duration(seconds) {
  if (seconds < 60) return `${Math.round(seconds)} s`;
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}
