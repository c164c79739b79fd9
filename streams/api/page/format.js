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

let zone = "UTC";
/** Days and times are shown in this zone from now on. */
export const useZone = (name) => (zone = name);
// Swedish writes dates as ISO 8601 does.
const clock = (time) => new Date(time).toLocaleString("sv", { timeZone: zone });
export const day = (time) => clock(time).slice(0, 10);
export const minute = (time) => clock(time).slice(0, 16);
export const moment = (time) => `${minute(time)} ${zone}`;
export const addDays = (date, days) => new Date(Math.max(0, Date.parse(date) + days * DAY)).toISOString().slice(0, 10);

/** When a date such as 2026-03-01 begins. The zone's offset is read twice, as it may change near midnight. */
export function midnight(date) {
  const offset = (time) => Date.parse(`${clock(time).replace(" ", "T")}Z`) - time;
  const utc = Date.parse(date);
  return utc - offset(utc - offset(utc));
}

export function duration(seconds) {
  if (seconds < 60) return `${Math.round(seconds)} s`;
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}
