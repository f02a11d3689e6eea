// Tells a stalled task from a healthy one. Connect's state cannot: both are RUNNING.

import { duration } from './format.js';

/** @import {Progress, Task} from './types.js' */

/** The worst comes first. A connector has the worst health of any of its tasks. */
export const HEALTHS = /** @type {const} */ (['failed', 'stalled', 'starting', 'flowing', 'idle', 'paused', 'stopped']);

/**
 * @typedef {typeof HEALTHS[number]} Health
 * @typedef {{health: Health, reason: string}} Assessment
 */

/** How long a task may have work and finish none of it. */
const STALL_MS = 30_000;
/** The worker measures its rates over this much time. */
const RECENT_MS = 10_000;

/** @type {Record<string, string>} */
const WAITS = {
  source: 'Waiting for new data',
  records: 'Waiting for new records',
  partitions: 'Waiting for partitions, or for its topics to exist',
  topic: 'Waiting for its topic to take records',
  dead_letter_topic: 'Waiting for the dead-letter topic',
  commit: 'Waiting for a commit',
  sink: 'Waiting for the sink',
  transform: 'Waiting for a transform',
  start: 'Waiting for its start',
  side_input: 'Waiting for the table of a join',
  retry: 'Retrying',
  schema_registry: 'Waiting for the schema registry',
  rate_limit: 'Held to its rate limit',
};

/** @type {Record<string, string>} */
const BOTTLENECKS = {
  source: 'Held back by its source system',
  plugin: 'Held back by its plugin',
  conversion: 'Held back by its converters and transforms',
  network: 'Held back by the distance to the broker',
  broker: 'Held back by the broker',
  target: 'Held back by its target system',
};

/**
 * Whether the task should be making progress.
 * @param {Task} task
 */
export function hasWork({ state, waiting_on: wait, parts }) {
  if (state !== 'RUNNING') return false;
  if (wait === 'source') return Boolean(parts?.some((part) => part.state === 'running'));
  return wait !== 'records' && wait !== 'partitions' && wait !== 'rate_limit';
}

/**
 * @param {Task} task
 * @param {number} stuckMs How long it has had work without progress.
 * @param {number} now
 * @returns {Assessment}
 */
export function judgeTask(task, stuckMs, now) {
  const { state, cause, waiting_on: wait } = task;
  const doing = wait ? (WAITS[wait] ?? `Waiting on ${wait}`) : 'Converting records';
  const hasJustMoved = now - (task.last_progress ?? 0) < RECENT_MS;
  if (task.failed_record) return { health: 'failed', reason: `A bad record: ${task.failed_record.message}` };
  if (state === 'FAILED') return { health: 'failed', reason: cause ?? 'The task has failed' };
  if (state === 'PAUSED') return { health: 'paused', reason: '' };
  if (cause && (wait === 'retry' || !hasJustMoved)) {
    return { health: 'stalled', reason: wait ? `${doing}: ${cause}` : cause };
  }
  if (state !== 'RUNNING') return { health: 'starting', reason: state === 'UNASSIGNED' ? 'Not running yet' : '' };
  if (!task.counters) return { health: 'stalled', reason: 'Its worker does not answer' };
  if (stuckMs >= STALL_MS) return { health: 'stalled', reason: `${doing}, with no progress for ${duration(stuckMs)}` };
  if (wait === 'rate_limit') return { health: 'flowing', reason: doing };
  if (task.bottleneck) return { health: 'flowing', reason: BOTTLENECKS[task.bottleneck] ?? '' };
  if (task.rates?.records_read || task.rates?.records_written) return { health: 'flowing', reason: '' };
  if (!hasWork(task)) return { health: 'idle', reason: doing };
  return { health: task.last_progress ? 'flowing' : 'starting', reason: doing };
}

/**
 * @param {Progress} connector
 * @param {Assessment[]} tasks
 * @returns {Assessment}
 */
export function judgeConnector({ state, cause }, tasks) {
  if (state === 'FAILED') return { health: 'failed', reason: cause ?? 'The connector has failed' };
  if (state === 'STOPPED') return { health: 'stopped', reason: '' };
  // Of two tasks with the same health, one that gives a reason comes first.
  const [worst] = tasks.toSorted(
    (a, b) => HEALTHS.indexOf(a.health) - HEALTHS.indexOf(b.health) || Number(!a.reason) - Number(!b.reason),
  );
  if (worst) return { health: worst.health, reason: worst.reason };
  if (state === 'PAUSED') return { health: 'paused', reason: '' };
  return { health: state === 'RUNNING' ? 'idle' : 'starting', reason: 'It has no tasks' };
}

/** @param {Health} health */
export const isTrouble = (health) => health === 'failed' || health === 'stalled';
