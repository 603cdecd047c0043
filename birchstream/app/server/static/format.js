// Numbers and times as people read them. Times are UTC.

export const count = d3.format(",.0f");
export const short = (value) => (Math.abs(value) >= 1000 ? d3.format(".3~s")(value) : d3.format(".3~g")(value));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const when = (time) => d3.utcFormat("%Y-%m-%d %H:%M:%S")(new Date(time)).replace(/:00$/, "");
export const iso = (time) => time.toISOString().replace(".000", "");
export const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

export function percent(share) {
  if (share > 1e-9 && share < 0.001) return "<0.1%";
  return share > 0.999 && share < 1 - 1e-9 ? ">99.9%" : d3.format(".1~%")(share);
}

/** Three digits, or as many as tell a number from the one beside it. */
export function shown(value, beside = 0) {
  const apart = value && value !== beside ? Math.abs(value / (value - beside)) : 1;
  const digits = Math.min(17, Math.max(3, 2 + Math.ceil(Math.log10(apart))));
  const whole = Math.abs(value) >= 10 ** digits - 1 && Math.abs(value) < 1e15;
  return whole ? count(value) : d3.format(`,.${digits}~g`)(value);
}

export function elapsed(seconds) {
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "second"];
  return plural(Math.round(seconds / size), unit);
}

export function between(start, end) {
  return `${when(start)} to ${when(end).replace(when(start).slice(0, 11), "")}`;
}

/** When an incident was. Without event time, that is which rows of the stream. */
export function during({ first_seen, last_seen, first_row, last_row }, timed) {
  if (!timed && Number.isInteger(first_row)) return `rows ${count(first_row)} to ${count(last_row)}`;
  return first_seen === last_seen ? when(first_seen) : between(first_seen, last_seen);
}
