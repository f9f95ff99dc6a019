// Whether all is well and, if not, what waits for what.

import { h } from './dom.js';
import { count, seconds, tone } from './format.js';

/** @param {import('./api.js').Overview} overview */
export function verdict({ parts, alarms, ready, program, source }) {
  const order = ['bad', 'slow', 'off'];
  const unwell = parts.filter((p) => tone(p) !== 'good').sort((a, b) => order.indexOf(tone(a)) - order.indexOf(tone(b)));
  const condition = (/** @type {import('./api.js').Part} */ p) => (tone(p) === 'slow' && !['waiting', 'connecting'].includes(p.state) ? 'behind' : p.state);
  const conditions = unwell.map(condition);
  const words = [...new Set(conditions)].map((c) => `${conditions.filter((other) => other === c).length} ${c}`);
  if (alarms.length > 0) {
    words.push(alarms.length === 1 ? '1 alarm' : `${alarms.length} alarms`);
  }
  const own = parts.filter((p) => p.kind === 'channel' || p.kind === 'flow');
  const noun = (program === 'server' ? 'channel' : 'flow') + (own.length === 1 ? '' : 's');
  const lag = Math.max(0, ...parts.filter((p) => tone(p) !== 'off').map((p) => p.lag_seconds));
  const worst = !ready || conditions.includes('halted') ? 'bad' : words.length > 0 ? 'slow' : 'good';
  return h('div', { class: `verdict ${worst}` },
    h('strong', {}, [...(ready ? [] : ['Not ready']), ...words].join(', ') || 'All is well'),
    source ? `A mirror of ${source}, whose console shows how far behind it is` : `${own.length} ${noun}, ${count(own.reduce((sum, p) => sum + p.rate, 0))} transactions a second, at most ${seconds(lag)} behind`,
    h('ul', {},
      alarms.map((a) => h('li', { class: 'slow' }, h('b', {}, `${a.name} ${a.subject}`.trim()), `: ${a.message}`)),
      unwell.map((p) => h('li', { class: tone(p) }, h('b', {}, p.name), ` is ${condition(p)}`,
        condition(p) === 'behind' && ` by ${seconds(p.lag_seconds)}`,
        [p.waiting_for, p.error].map((why) => (why ? `: ${why}` : false))))));
}

/** @param {string} why */
export function unreachable(why) {
  return h('div', { class: 'verdict bad' }, h('strong', {}, 'No answer'), `What is shown below is out of date. ${why}`);
}
