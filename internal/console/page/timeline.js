// Who has held each database or table, in the order of the global log.

import { h } from './dom.js';
import { clock, moment } from './format.js';

/** @typedef {import('./api.js').SequenceEvent} SequenceEvent */

const [width, left, lane, most] = [1320, 190, 28, 12];

/** @param {SequenceEvent} e */
const unitOf = (e) => (e.table ? `${e.db}.${e.table}` : e.db);

/** @param {SequenceEvent} e */
const describe = (e) => `${e.forced ? 'forced ' : ''}${e.action} ${e.seq} on ${e.channel}, ${moment(e.time)}`;

/**
 * Draws a lane for each unit, with a bar from each lock to its unlock. The events are evenly spaced, since a handoff takes milliseconds.
 * @param {SequenceEvent[]} events oldest first
 * @param {(name: string) => string} colour
 */
export function timeline(events, colour) {
  if (events.length === 0) {
    return [h('p', { class: 'quiet' }, 'Nothing has been locked yet.')];
  }
  const all = [...new Set(events.map(unitOf).reverse())];
  const units = all.slice(0, most).sort();
  const shown = events.filter((e) => units.includes(unitOf(e)));
  // An unlock is followed closely, which leaves the room to the bars.
  /** @type {number[]} */
  const steps = shown.map((e) => (e.action === 'unlock' ? 0.3 : 1));
  const x = (/** @type {number} */ i) => left + ((width - left) * steps.slice(0, i).reduce((a, b) => a + b, 0.4)) / steps.reduce((a, b) => a + b, 1);
  const bottom = units.length * lane + 4;
  let labelled = 0;
  const ticks = shown.flatMap((e, i) => {
    if (x(i) - labelled < 70) {
      return [];
    }
    labelled = x(i);
    return [h('line', { x1: x(i), x2: x(i), y1: 0, y2: bottom }), h('text', { x: x(i), y: bottom + 13, 'text-anchor': 'middle' }, clock(e.time))];
  });

  const lanes = units.map((unit, row) => {
    const y = row * lane + 3;
    const own = shown.flatMap((e, i) => (unitOf(e) === unit ? [{ e, at: x(i) }] : []));
    /** @type {(holder: SequenceEvent, from: number, to: number, words: string) => Element} */
    const bar = (holder, from, to, words) => {
      const label = [`${holder.channel} · ${holder.action} ${holder.seq}`, holder.channel, ''].find((text) => 6.6 * text.length + 8 < to - from);
      return h('g', {}, h('title', {}, words), h('rect', { x: from, y, width: to - from, height: lane - 6, rx: 4, fill: colour(holder.channel) }),
        h('text', { class: 'holder', x: from + 5, y: y + 15 }, label));
    };
    // A table that was never locked by itself has been its database's.
    const first = shown.indexOf(own[0].e);
    const since = shown.slice(0, first).map((e) => unitOf(e) === own[0].e.db && e.action === 'lock').lastIndexOf(true);
    return h('g', {},
      h('text', { class: 'unit', x: 0, y: y + 16 }, unit.length > 26 ? `${unit.slice(0, 25)}…` : unit, h('title', {}, unit)),
      own[0].e.action === 'unlock' && bar(own[0].e, since < 0 ? left : x(since), own[0].at, describe(own[0].e)),
      own.map(({ e, at }, i) => {
        const next = own.at(i + 1);
        return e.action === 'lock'
          ? bar(e, at, next?.at ?? width, describe(e) + (next ? `\n${describe(next.e)}` : ''))
          : h('line', { class: 'released', x1: at, x2: next?.at ?? width, y1: y + 11, y2: y + 11 }, h('title', {}, describe(e)));
      }));
  });
  return [
    h('svg', { class: 'timeline', viewBox: `0 0 ${width} ${bottom + 18}`, role: 'img', 'aria-label': 'Locks and unlocks' }, ticks, lanes),
    all.length > most && h('p', { class: 'quiet' }, `These ${most} have moved last. “binweave owners” lists all.`),
  ];
}
