// The JSON API of docs/console.md, as the page uses it.

/**
 * @typedef {object} Part
 * @property {string} kind
 * @property {string} name
 * @property {string} state
 * @property {string} [from]
 * @property {string} [to]
 * @property {string} [worker]
 * @property {string} position
 * @property {number} lag_seconds
 * @property {string} [error]
 * @property {string} [waiting_for]
 * @property {string} [halted_at]
 * @property {number} transactions
 * @property {number} rate
 * @property {number} [conflicts]
 * @property {number} [relay_bytes]
 *
 * @typedef {object} Overview
 * @property {string} program
 * @property {string} version
 * @property {string} name
 * @property {string} [role]
 * @property {string} [source]
 * @property {boolean} ready
 * @property {string} [position]
 * @property {number} [log_bytes]
 * @property {Part[]} parts
 * @property {{name: string, subject: string, message: string}[]} alarms
 *
 * @typedef {{time: string, parts: Record<string, [rate: number, lag: number]>}} Sample
 * @typedef {{seq: number, action: string, db: string, table: string, channel: string, time: string, forced?: boolean}} SequenceEvent
 * @typedef {{gtid: string, file: string, position: number, channel: string, source_file: string, source_position: number, time: string, changes: string[] | null}} Transaction
 * @typedef {Record<string, string | null>} Row
 * @typedef {{flow: string, time: string, gtid: string, table: string, op: string, cause: string, outcome: string, before?: Row, after?: Row, found?: Row, sql?: string}} Conflict
 */

export class Unauthorized extends Error {}

/**
 * Returns the answer, or throws the server's words. A body that is a string is YAML.
 * @param {string} method
 * @param {string} path
 * @param {object | string} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body) {
  const yaml = typeof body === 'string';
  const response = await fetch(`api/${path}`, {
    method,
    headers: { 'X-Console': '1', 'Content-Type': yaml ? 'application/yaml' : 'application/json' },
    body: yaml ? body : JSON.stringify(body),
    signal: method === 'GET' ? AbortSignal.timeout(15000) : null,
  });
  const answer = await response.json();
  if (!response.ok) {
    throw new (response.status === 401 ? Unauthorized : Error)(answer.error);
  }
  return answer;
}
