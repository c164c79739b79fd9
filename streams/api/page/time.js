// Days and times in the billing zone.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

let zone, formatter;
export function setZone(name) {
  zone = name;
  // Swedish writes dates as ISO 8601 does.
  formatter = new Intl.DateTimeFormat("sv", { timeZone: name, dateStyle: "short", timeStyle: "medium" });
}
setZone("UTC");

export const second = (time) => formatter.format(new Date(time));
export const minute = (time) => second(time).slice(0, 16);
export const day = (time) => second(time).slice(0, 10);
export const moment = (time) => `${minute(time)} ${zone}`;
/** A sentence of the server's, with its times moved from UTC to the zone. */
export const inZone = (text) => text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (time) => (Date.parse(time) ? second(time) : time));
export const stamp = (time) => new Date(time).toISOString().replace(".000", "");
export const addDays = (date, days) => new Date(Math.max(0, Date.parse(date) + days * DAY)).toISOString().slice(0, 10);

/** The instant of a time such as 2026-03-01T12:00. The zone's offset is read twice, as it may change near then. */
export function instant(local) {
  const offset = (time) => Date.parse(`${second(time).replace(" ", "T")}Z`) - time;
  const utc = Date.parse(`${local}Z`);
  return utc - offset(utc - offset(utc));
}

/** The days that the choices name. Presets count back from `newest`, so an old recording opens on its own last week. */
export function rangeOf(choices, newest) {
  const bad = [choices.from, choices.to].find((date) => date && !(/^(19[7-9]|2\d\d)\d-\d\d-\d\d$/.test(date) && Date.parse(date) >= 0));
  if (bad) return { problem: `${bad} is not a date such as 2026-03-01.` };
  if (choices.days && !/^[1-9]\d{0,3}$/.test(choices.days)) return { problem: `${choices.days} is not a number of days.` };
  const days = Number(choices.days ?? 7);
  const to = choices.to ?? day(newest);
  const from = choices.from ?? addDays(to, 1 - days);
  const [start, end] = [from, addDays(to, 1)].map((date) => instant(`${date}T00:00`));
  const span = Math.round((end - start) / DAY);
  const period = span <= 8 ? "hourly" : span <= 190 ? "daily" : span <= 1100 ? "weekly" : "monthly";
  return { days: choices.from || choices.to ? null : days, from, to, start, end, period };
}
