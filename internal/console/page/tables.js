// The lists: channels or flows with their buttons, transactions, and conflicts.

import { h, table } from './dom.js';
import { brief, bytes, count, lag, moment, tone } from './format.js';

/**
 * A button that main.js turns into a request, after asking any question.
 * @param {string} label
 * @param {string} method
 * @param {string} path
 * @param {object} body
 * @param {string} question
 */
const order = (label, method, path, body = {}, question = '') => h('button', {
  class: 'admin', 'data-method': method, 'data-path': path, 'data-body': JSON.stringify(body), 'data-question': question,
}, label);

/** @param {import('./api.js').Part} p */
function channelOrders(p) {
  const path = `channels/${encodeURIComponent(p.name)}`;
  const resolve = (/** @type {string} */ label, /** @type {string} */ question) => order(label, 'POST', `${path}/resolve`,
    { action: label.toLowerCase(), gtid: p.halted_at }, question);
  return [
    ...(p.halted_at ? [
      resolve('Accept', `Merge ${p.halted_at} as it is? Replicas will apply it.`),
      resolve('Skip', `Set ${p.halted_at} aside? Replicas will never get it, and will differ from ${p.name}.`),
    ] : []),
    (p.state === 'stopped' || (p.state === 'halted' && !p.halted_at)) && order('Start', 'POST', `${path}/start`),
    p.state !== 'stopped' && order('Stop', 'POST', `${path}/stop`, {}, `Stop ${p.name}? What waits for its unlocks will wait until it is started.`),
  ];
}

/** @param {import('./api.js').Part} p */
function flowOrders(p) {
  const path = `flows/${encodeURIComponent(p.name)}`;
  return [
    !!p.halted_at && order('Skip', 'POST', `${path}/skip`, { gtid: p.halted_at }, `Leave ${p.halted_at} out? The target will never get it.`),
    (p.state === 'paused' || p.state === 'halted') && order('Resume', 'POST', `${path}/resume`),
    p.state !== 'paused' && order('Pause', 'POST', `${path}/pause`),
    order('Remove', 'DELETE', path, {}, `Remove the flow ${p.name}? Its progress is kept.`),
  ];
}

/** @param {import('./api.js').Overview} overview */
export function partsTable({ program, parts }) {
  const server = program === 'server';
  return [
    h('h2', {}, server ? 'Channels' : 'Flows'),
    table(['Name', 'State', 'Lag', 'Per second', 'Transactions', server ? 'Relay' : 'Conflicts', server ? 'Node' : 'Worker', 'Position', ''],
      parts.filter((p) => p.kind === (server ? 'channel' : 'flow')).map((p) => [
        h('b', {}, p.name), h('span', { class: `state ${tone(p)}` }, p.state), lag(p), count(p.rate), count(p.transactions),
        server ? bytes(p.relay_bytes ?? 0) : count(p.conflicts ?? 0), server ? h('span', { title: p.from ?? '' }, brief(p.from)) : p.worker, p.position, server ? channelOrders(p) : flowOrders(p),
      ])),
  ];
}

/** @param {import('./api.js').Transaction[]} found */
export function transactionsTable(found) {
  return table(['GTID', 'Time', 'Global position', 'Channel', 'Position there', 'Changes'], found.map((t) => [
    t.gtid, moment(t.time), `${t.file}:${t.position}`, t.channel, `${t.source_file}:${t.source_position}`, t.changes?.join(', '),
  ]));
}

/** @param {import('./api.js').Conflict[]} conflicts oldest first */
export function conflictsTable(conflicts) {
  /** @type {(label: string, row?: import('./api.js').Row) => Element | false} */
  const values = (label, row) => !!row && h('p', {}, h('span', { class: 'quiet' }, `${label} `),
    Object.entries(row).map(([column, value]) => `${column}=${value ?? 'NULL'}`).join(', '));
  return [
    h('h2', {}, 'Conflicts'),
    conflicts.length === 0 ? h('p', { class: 'quiet' }, 'This worker has logged none.') : table(['Time', 'Flow', 'Table', 'Change', 'Cause', 'Outcome', 'Rows'],
      [...conflicts].reverse().map((c) => [
        moment(c.time), c.flow, c.table, [c.op, h('p', { class: 'quiet' }, c.gtid)], c.cause, c.outcome,
        [values('before', c.before), values('after', c.after), values('found', c.found), c.sql],
      ])),
  ];
}
