import { h } from './dom.js';
import { clock } from './format.js';

const [width, height, left, bottom, top] = [640, 150, 48, 20, 8];

/** The legend names this many lines, those with the highest values. */
const named = 8;

/**
 * Draws a line for each part.
 * @param {string} title
 * @param {import('./api.js').Sample[]} samples
 * @param {0 | 1} which of a sample's two values
 * @param {(n: number) => string} format
 * @param {(name: string) => string} colour
 */
export function chart(title, samples, which, format, colour) {
  const end = samples.length > 0 ? Date.parse(samples[samples.length - 1].time) : Date.now();
  const start = Math.min(end - 60000, ...samples.slice(0, 1).map((s) => Date.parse(s.time)));
  const lines = [...new Set(samples.flatMap((s) => Object.keys(s.parts)))].map((name) => {
    const points = samples.filter((s) => Object.hasOwn(s.parts, name)).map((s) => [Date.parse(s.time), s.parts[name][which]]);
    return { name, points, peak: Math.max(...points.map((p) => p[1])) };
  }).sort((a, b) => b.peak - a.peak || a.name.localeCompare(b.name));
  const peak = Math.max(1, lines[0]?.peak ?? 0);
  const magnitude = 10 ** Math.floor(Math.log10(peak));
  const most = magnitude * ([1, 2, 4, 6].find((n) => n * magnitude >= peak) ?? 10);
  const x = (/** @type {number} */ time) => (left + ((width - left) * (time - start)) / (end - start)).toFixed(1);
  const y = (/** @type {number} */ value) => height - bottom - ((height - bottom - top) * value) / most;
  return [
    h('h2', {}, title),
    h('svg', { class: 'chart', viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': title },
      [0, most / 2, most].flatMap((value) => [
        h('line', { x1: left, x2: width, y1: y(value), y2: y(value) }),
        h('text', { x: left - 6, y: y(value) + 4, 'text-anchor': 'end' }, format(value)),
      ]),
      ['start', 'middle', 'end'].map((anchor, i) => {
        const time = start + (i * (end - start)) / 2;
        return h('text', { x: x(time), y: height - 4, 'text-anchor': anchor }, clock(time));
      }),
      lines.map((line) => h('polyline', { stroke: colour(line.name), points: line.points.map(([t, v]) => `${x(t)},${y(v).toFixed(1)}`).join(' ') },
        h('title', {}, line.name)))),
    h('div', { class: 'legend' },
      lines.slice(0, named).map((line) => h('span', {}, h('svg', {}, h('rect', { width: 14, height: 8, rx: 2, fill: colour(line.name) })), line.name)),
      lines.length > named && h('span', { class: 'quiet' }, `and ${lines.length - named} more`)),
  ];
}
