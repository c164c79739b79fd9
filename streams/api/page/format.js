export const NOTHING = "–";
/** What the server puts for the names of a pod that is not the viewer's. */
export const OTHER = "(other)";

// Making a formatter takes far longer than using one.
const formatters = new Map();
function formatted(value, options) {
  const key = JSON.stringify(options);
  if (!formatters.has(key)) formatters.set(key, new Intl.NumberFormat("en", options));
  return value == null ? NOTHING : formatters.get(key).format(value);
}

export const amount = (value) => formatted(value, { maximumFractionDigits: value >= 100 ? 0 : value >= 10 ? 1 : 2 });
/** With two decimals, as the command line's tables have them. */
export const exact = (value) => formatted(value, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const count = (value, noun) => `${amount(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => (whole && part != null ? `${Math.round((100 * part) / whole)}%` : NOTHING);
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1).replaceAll("-", " ");

export const sum = (rows, field) => rows.reduce((total, row) => total + (row[field] ?? 0), 0);
/** Null if no row has a value, because unpriced does not mean free. */
export const sumKnown = (rows, field) => (rows.some((row) => row[field] != null) ? sum(rows, field) : null);

/** `value` may be a decimal string, which is shown without passing through a float. */
export const money = (value, currency, digits) =>
  formatted(value, { style: "currency", currency, minimumFractionDigits: digits, maximumFractionDigits: digits });
export const roughMoney = (value, currency) => money(value, currency, Math.abs(value) >= 100 || Number.isInteger(value) ? 0 : undefined);

export function duration(seconds) {
  if (seconds < 60) return `${Math.round(seconds)} s`;
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}
