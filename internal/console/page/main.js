// Logs in, keeps the page up to date, and turns forms and buttons into requests.

import { Unauthorized, call } from './api.js';
import { chart } from './chart.js';
import { byId, h, show } from './dom.js';
import { count, palette, seconds } from './format.js';
import { conflictsTable, partsTable, transactionsTable } from './tables.js';
import { timeline } from './timeline.js';
import { topology } from './topology.js';
import { unreachable, verdict } from './verdict.js';

const refreshEvery = 1000;

/** @type {import('./api.js').Sample[]} */
let samples = [];
let loggedIn = false;

/** @param {unknown} error */
const words = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
const fault = (error) => h('p', { class: 'fault' }, words(error));

/** @param {{user: string, admin: boolean} | null} account */
function enter(account) {
  loggedIn = account !== null;
  byId('login').hidden = loggedIn;
  byId('console').hidden = !loggedIn;
  byId('user').textContent = account?.user ?? '';
  document.body.classList.toggle('is-admin', account?.admin === true);
}

async function refresh() {
  /** @type {import('./api.js').Overview} */
  const overview = await call('GET', 'overview');
  const server = overview.program === 'server';
  const names = overview.parts.filter((p) => p.kind === 'channel' || p.kind === 'flow').map((p) => p.name);
  const colour = palette(names);
  document.body.classList.toggle('is-server', server);
  show('title', server ? 'binweave' : 'Moray');
  show('subject', `${overview.name} · ${overview.version}`);
  show('verdict', verdict(overview));
  document.title = `${byId('verdict').querySelector('strong')?.textContent} · ${byId('title').textContent}`;
  show('topology', topology(overview));
  show('parts', partsTable(overview));

  const news = await call('GET', `history?after=${encodeURIComponent(samples.at(-1)?.time ?? '')}`);
  samples = [...samples, ...news].filter((s, _, all) => Date.parse(all[all.length - 1].time) - Date.parse(s.time) < 15 * 60000);
  show('rates', chart('Transactions a second', samples, 0, count, colour));
  show('lags', chart('Lag', samples, 1, seconds, colour));
  if (server) {
    show('channels', names.map((name) => h('option', {}, name)));
    show('timeline', await call('GET', 'sequence?limit=40').then((events) => timeline(events, colour), fault));
  } else if (document.body.classList.contains('is-admin')) {
    show('conflicts', await call('GET', 'conflicts?limit=20').then(conflictsTable, fault));
  } else {
    show('conflicts', h('h2', {}, 'Conflicts'), h('p', { class: 'quiet' }, 'They hold rows, so only an admin sees them.'));
  }
}

async function keepFresh() {
  try {
    if (loggedIn) {
      await refresh();
    }
  } catch (error) {
    if (error instanceof Unauthorized) {
      enter(null);
    } else {
      show('verdict', unreachable(words(error)));
      document.title = 'No answer';
    }
  }
  setTimeout(keepFresh, refreshEvery);
}

/**
 * Runs a request for a button, and shows what came of it.
 * @param {HTMLElement | null} button
 * @param {Element | null} output
 * @param {() => Promise<string>} request
 */
async function attempt(button, output, request) {
  button?.toggleAttribute('disabled', true);
  const [text, failed] = await request().then((done) => [done, false], (error) => [words(error), true]);
  button?.toggleAttribute('disabled', false);
  output?.replaceChildren(String(text));
  output?.classList.toggle('fault', failed === true);
}

/**
 * @param {string} id
 * @param {(fields: Record<string, string>, form: HTMLFormElement) => Promise<string>} request
 */
function onSubmit(id, request) {
  const form = /** @type {HTMLFormElement} */ (byId(id));
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    const fields = Object.fromEntries([...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]));
    attempt(event.submitter, form.querySelector('output'), () => request(fields, form));
  });
}

onSubmit('login', async (fields, form) => {
  enter(await call('POST', 'session', fields));
  form.reset();
  return '';
});

onSubmit('search', async ({ q }) => {
  show('found');
  // A time is typed as this page shows them, in the browser's zone.
  const local = /^\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?$/.test(q.trim()) && new Date(q.trim().replace(' ', 'T')).toJSON();
  show('found', transactionsTable(await call('GET', `transactions?limit=10&from=${encodeURIComponent(local || q)}`)));
  return '';
});

onSubmit('handoff', async (fields) => {
  const { unit, to } = fields;
  const dry = 'dry_run' in fields;
  /** @type {{from: string, pause_seconds: number, hook_error: string, blockers: {detail: string}[] | null}} */
  const result = await call('POST', 'handoffs', { unit, to, dry_run: dry });
  if (result.blockers?.length) {
    throw new Error(result.blockers.map((b) => b.detail).join('\n'));
  } else if (result.hook_error) {
    throw new Error(`${unit} went to ${to}, but the hook failed: ${result.hook_error}`);
  } else if (result.from === to) {
    return `${to} owns ${unit} already.`;
  }
  return dry ? `${unit} can go to ${to}.` : `${unit} went to ${to}. Writes paused for at most ${Math.ceil(1000 * result.pause_seconds)} ms.`;
});

onSubmit('create', async ({ flow }, form) => {
  const { name } = await call('POST', 'flows', flow);
  form.reset();
  return `The flow ${name} is created.`;
});

byId('parts').addEventListener('click', async ({ target }) => {
  const { method, path, body, question } = target instanceof HTMLButtonElement ? target.dataset : /** @type {DOMStringMap} */ ({});
  if (target instanceof HTMLElement && method && path && body && (!question || confirm(question))) {
    await attempt(target, byId('toast'), () => call(method, path, JSON.parse(body)).then(() => ''));
  }
});
byId('toast').addEventListener('click', () => show('toast'));
byId('logout').addEventListener('click', () => call('DELETE', 'session').finally(() => location.reload()));

enter(await call('GET', 'session').catch(() => null));
keepFresh();
