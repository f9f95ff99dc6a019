const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => compact.format(n);

/** @param {number} n */
export function seconds(n) {
  if (n < 120) {
    return `${Number(n.toFixed(n < 10 ? 1 : 0))} s`;
  }
  return n < 7200 ? `${Math.round(n / 60)} min` : `${Math.round(n / 3600)} h`;
}

/** @param {number} n */
export function bytes(n) {
  const unit = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${Number((n / 1024 ** unit).toPrecision(3))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][unit]}`;
}

/** @param {string | number} time */
export const clock = (time) => new Date(time).toLocaleTimeString('sv');

/** @param {string} time */
export const moment = (time) => new Date(time).toLocaleString('sv');

/**
 * Shortens a folder's path to its end.
 * @param {string} source
 */
export const brief = (source = '') => source.replace(/^\/.*(\/[^/]+\/[^/]+)$/, '…$1');

/** A part that is further behind than this many seconds is not well. */
const tolerableLag = 30;

/**
 * Says how well a part is, as a class of the style sheet.
 * @param {import('./api.js').Part} part
 */
export function tone(part) {
  if (part.state === 'halted') {
    return 'bad';
  } else if (part.state === 'stopped' || part.state === 'paused') {
    return 'off';
  }
  return part.state === 'waiting' || part.state === 'connecting' || part.lag_seconds > tolerableLag ? 'slow' : 'good';
}

/**
 * A flow that does not read its source cannot tell its lag.
 * @param {import('./api.js').Part} part
 */
export const lag = (part) => (part.kind === 'flow' && ['paused', 'stopped', 'connecting'].includes(part.state) ? 'unknown' : seconds(part.lag_seconds));

/**
 * Gives each of some names a colour of its own, and grey to any other. Red and amber are kept for trouble.
 * @param {string[]} names
 * @returns {(name: string) => string}
 */
export function palette(names) {
  return (name) => {
    const i = names.indexOf(name);
    return i < 0 ? '#778' : `hsl(${110 + ((104 + 77 * i) % 200)} ${55 - 10 * (i % 3)}% ${42 - 6 * (i % 2)}%)`;
  };
}
