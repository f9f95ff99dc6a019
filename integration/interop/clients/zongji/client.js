// Prints the row changes that zongji reads; see the package's doc.go.
import console from 'node:console';
import process from 'node:process';
import { setTimeout } from 'node:timers/promises';

import ZongJi from '@vlasky/zongji';

/** @import { AnyBinlogEvent, RowData, RowsEvent, ZongJiOptions } from '@vlasky/zongji' */

const connectionErrors = ['ECONNREFUSED', 'ECONNRESET', 'EPIPE', 'PROTOCOL_CONNECTION_LOST'];

const [host, port, user, password, serverId, by, start] = process.argv.slice(2);

/**
 * @param {string} op
 * @param {RowsEvent} event
 * @param {RowData | null} before
 * @param {RowData | null} after
 * @returns {void}
 */
function report(op, event, before, after) {
  const { parentSchema, tableName } = event.tableMap[event.tableId];
  console.log(JSON.stringify({ op, table: `${parentSchema}.${tableName}`, before, after }));
}

/**
 * @param {AnyBinlogEvent} event
 * @returns {void}
 */
function reportRows(event) {
  if (!('rows' in event)) {
    return;
  }
  for (const row of event.rows) {
    if (event.getEventName() === 'writerows') {
      report('insert', event, null, /** @type {RowData} */ (row));
    } else if (event.getEventName() === 'deleterows') {
      report('delete', event, /** @type {RowData} */ (row), null);
    } else {
      report('update', event, /** @type {RowData} */ (row.before), /** @type {RowData} */ (row.after));
    }
  }
}

/**
 * Reads until the connection is lost, and returns where to resume.
 * @param {ZongJiOptions} checkpoint
 * @returns {Promise<ZongJiOptions>}
 */
function follow(checkpoint) {
  return new Promise((resolve, reject) => {
    const zongji = new ZongJi({ host, port: Number(port), user, password });
    zongji.on('binlog', reportRows);
    zongji.on('error', (/** @type {NodeJS.ErrnoException} */ error) => {
      const { filename, position } = zongji.options;
      const next = by === 'gtid' ? { gtidSet: zongji.gtidSet ?? checkpoint.gtidSet } : { filename, position };
      zongji.stop();
      if (connectionErrors.includes(error.code ?? '')) {
        console.error(`reconnecting after ${error.code}`);
        resolve(next);
      } else {
        reject(error);
      }
    });
    zongji.start({ serverId: Number(serverId), ...checkpoint });
  });
}

const [filename, position] = start.split(':');
/** @type {ZongJiOptions} */
let checkpoint = by === 'gtid' ? { gtidSet: start } : { filename, position: Number(position) };
for (;;) {
  checkpoint = await follow(checkpoint);
  await setTimeout(200);
}
