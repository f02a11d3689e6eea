// The workers, and what each runs.

import { get } from './api.js';
import { h, patch } from './dom.js';
import { compact, compareNaturally, count, plural } from './format.js';
import { firstUpdate, live } from './live.js';
import { poll } from './poll.js';
import { session } from './session.js';
import { card, definitionList, empty, errorCallout, href, inlineList, muted, pageHeading, tag } from './widgets.js';

/** @import {Worker} from './types.js' */
/** @typedef {Pick<Worker, 'worker_id' | 'connectors' | 'tasks'> & Partial<Worker>} AnyWorker */

const PAUSE_MS = 3000;
const MAX_TASKS = 100;

/**
 * @param {AbortSignal} signal
 * @returns {Promise<{workers: AnyWorker[], unreadable_records?: number}>}
 */
async function listWorkers(signal) {
  if (session.mode === 'cluster') return get('ferrule/v1/workers', { signal });
  const tasks = [...live.connectors.values()].flatMap(({ name, tasks }) =>
    tasks.map(({ id }) => ({ connector: name, task: id })),
  );
  return { workers: [{ worker_id: session.worker_id, connectors: [...live.connectors.keys()], tasks }] };
}

/** @param {AnyWorker} worker */
function workerCard(worker) {
  const tasks = worker.tasks.map((task) => ({ ...task, now: live.connectors.get(task.connector)?.tasks[task.task] }));
  const links = tasks.map(({ connector, task, now }) =>
    h(
      'a',
      { class: `mark ${now?.health ?? 'starting'}`, href: href('connectors', connector), title: now?.health },
      `${connector} / ${task}`,
    ),
  );
  const rate = tasks.reduce((sum, { now }) => sum + (now?.rates?.records_written ?? 0), 0);
  /** @type {[string, string][]} */
  const clusterDetails =
    worker.url && worker.plugins
      ? [
          ['plugins', count(worker.plugins.length)],
          ['address', worker.url],
        ]
      : [];
  return card(
    worker.worker_id,
    [
      worker.unreachable && errorCallout(worker.unreachable),
      definitionList([
        ['connectors', count(worker.connectors.length)],
        ['tasks', count(tasks.length)],
        ['records/s', compact(rate)],
        ...clusterDetails,
      ]),
      links.length ? inlineList(links, MAX_TASKS) : empty('It runs no tasks.'),
    ],
    worker.leader && tag('leader'),
    worker.worker_id === session.worker_id && tag('serves this page'),
  );
}

/** @type {import('./router.js').Page} */
export async function workersPage({ root, signal }) {
  async function load() {
    try {
      const { workers, unreadable_records: unreadable = 0 } = await listWorkers(signal);
      const mode = session.mode === 'cluster' ? `A cluster of ${plural(workers.length, 'worker')}` : 'Standalone';
      patch(
        root,
        pageHeading('Workers', muted(`${mode} · Ferrule ${session.version}`)),
        unreadable > 0 &&
          h(
            'p',
            { class: 'callout stalled' },
            `${plural(unreadable, 'record')} in the cluster's topics could not be read.`,
          ),
        workers.sort((a, b) => compareNaturally(a.worker_id, b.worker_id)).map(workerCard),
      );
    } catch (error) {
      patch(root, pageHeading('Workers'), errorCallout(error));
    }
  }

  await firstUpdate(signal);
  poll(load, () => PAUSE_MS, signal);
}
