// The picture of what reads and writes what.

import { h } from './dom.js';
import { brief, bytes, count, lag, tone } from './format.js';

/** @typedef {import('./api.js').Part} Part */

/** More boxes than this are drawn small, and share one wire. */
const crowd = 6;

/** @type {Record<string, string>} */
const readerKinds = { replica: 'replica or CDC tool', flow_reader: 'Moray flow', mirror: 'mirror' };

/** @param {Part} p */
function box(p) {
  const kind = readerKinds[p.kind];
  return h('div', { class: `box ${tone(p)}`, title: p.waiting_for ?? p.error ?? p.name },
    h('b', {}, p.name), h('span', { class: 'state' }, p.state),
    p.kind !== 'flow' && h('p', { class: 'where quiet' }, kind ? `${kind}, ${p.to}` : brief(p.from)),
    h('p', {}, !kind && `${count(p.rate)}/s · `, `lag ${lag(p)}`));
}

/**
 * @param {string} name
 * @param {string} [detail]
 */
const plain = (name, detail) => h('div', { class: 'box' }, h('p', {}, h('b', {}, name)), detail !== undefined && h('p', { class: 'quiet' }, detail));

/**
 * Draws a wire between each part of a column and the middle of the next.
 * @param {Part[]} parts
 * @param {boolean} inward whether the parts are on the left
 * @param {(p: Part) => boolean} moves
 */
function wires(parts, inward, moves) {
  const bundles = parts.length > crowd ? [parts] : parts.map((p) => [p]);
  return h('div', { class: 'wires' }, h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', 'aria-hidden': 'true' }, bundles.map((bundle, i) => {
    const y = (100 * (i + 0.5)) / bundles.length;
    const [left, right] = inward ? [y, 50] : [50, y];
    const look = ['good', 'slow', 'bad', 'off'].find((t) => bundle.some((p) => tone(p) === t));
    return h('path', { d: `M0 ${left}C50 ${left} 50 ${right} 100 ${right}`, class: `${look} ${bundle.some(moves) ? 'moving' : ''}` });
  })));
}

/**
 * @param {Part[]} parts
 * @param {string} none
 */
const column = (parts, none) => h('div', { class: parts.length > crowd ? 'boxes crowded' : 'boxes' },
  parts.map(box), parts.length === 0 && h('p', { class: 'quiet' }, none));

/** @param {import('./api.js').Overview} overview */
export function topology(overview) {
  const busy = (/** @type {Part} */ p) => p.rate > 0;
  if (overview.program !== 'server') {
    const end = (/** @type {string | undefined} */ text) => plain(text?.split(' ')[0] ?? '?', text?.split(' ').slice(1).join(' '));
    return [
      h('h2', {}, 'Sources → flows → sinks'),
      ...overview.parts.map((p) => h('div', { class: 'topology' }, end(p.from), wires([p], true, busy), box(p), wires([p], false, busy), end(p.to))),
      overview.parts.length === 0 && h('p', { class: 'quiet' }, 'There is no flow yet.'),
    ];
  }
  const channels = overview.parts.filter((p) => p.kind === 'channel');
  const readers = overview.parts.filter((p) => p.kind !== 'channel');
  const rate = channels.reduce((sum, p) => sum + p.rate, 0);
  return [
    h('h2', {}, 'Nodes → global log → replicas and flows'),
    h('div', { class: channels.length > crowd ? 'topology crowded' : 'topology' },
      column(channels, overview.source ? `This mirror copies ${overview.source}.` : 'There is no channel yet.'),
      wires(channels, true, busy),
      h('div', { class: `box ${overview.ready ? 'good' : 'bad'}` }, h('b', {}, 'Global log'), h('span', { class: 'state' }, overview.role),
        h('p', { class: 'quiet' }, overview.position), h('p', {}, `${count(rate)}/s · ${bytes(overview.log_bytes ?? 0)}`)),
      wires(readers, false, () => rate > 0),
      column(readers, 'Nothing reads the log now.')),
  ];
}
