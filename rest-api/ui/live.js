// Polls the state of all connectors, and keeps the last minutes of it for the charts.

import { get, workerNow } from './api.js';
import { messageOf } from './format.js';
import { hasWork, judgeConnector, judgeTask } from './health.js';
import { poll } from './poll.js';

/** @import {Assessment} from './health.js' */
/** @import {Progress, Task} from './types.js' */

/**
 * @typedef {{time: number, read: number | null, written: number | null, lag: number | null}} Sample
 * @typedef {Task & Assessment & {busySince: number}} LiveTask
 * @typedef {Omit<Progress, 'tasks'> & Assessment & {tasks: LiveTask[], latest: Sample, samples: Sample[]}} Connector
 */

export const HISTORY_MS = 300_000;
const MAX_SAMPLES = 200;
const TIMEOUT_MS = 20_000;

export const live = {
  /** @type {Map<string, Connector>} */
  connectors: new Map(),
  /** @type {number | null} */
  updatedAt: null,
  /** @type {string | null} Why the last update failed. */
  outage: null,
};

const updates = new EventTarget();
let lastRequested = 0;
let lastApplied = 0;

/**
 * @param {Task} task
 * @param {LiveTask | undefined} before
 * @param {number} now
 * @returns {LiveTask}
 */
function trackTask(task, before, now) {
  // Work that follows a quiet hour is not an hour late, so the time counts from when the task was last seen idle.
  const busySince = hasWork(task) ? Math.max(task.last_progress ?? 0, before?.busySince ?? 0) || now : now;
  return { ...task, ...judgeTask(task, now - busySince, now), busySince };
}

/** @param {(number | null | undefined)[]} numbers */
function sumKnown(numbers) {
  const known = numbers.filter((number) => typeof number === 'number');
  return known.length ? known.reduce((sum, number) => sum + number) : null;
}

/**
 * @param {Progress} progress
 * @param {number} now
 * @returns {Connector}
 */
function track(progress, now) {
  const before = live.connectors.get(progress.name);
  const tasks = progress.tasks.map((task, index) => trackTask(task, before?.tasks[index], now));
  const latest = {
    time: now,
    read: sumKnown(tasks.map((task) => task.rates?.records_read)),
    written: sumKnown(tasks.map((task) => task.rates?.records_written)),
    lag: sumKnown(tasks.map((task) => task.lag?.records)),
  };
  const kept = before?.samples.filter((sample) => now - sample.time <= HISTORY_MS) ?? [];
  return {
    ...progress,
    ...judgeConnector(progress, tasks),
    tasks,
    latest,
    samples: [...kept, latest].slice(-MAX_SAMPLES),
  };
}

/** This never throws: a failure becomes `live.outage`. */
export async function refresh() {
  const request = ++lastRequested;
  /** @type {Progress[] | string} */
  const answer = await get('ferrule/v1/progress', { timeoutMs: TIMEOUT_MS, parse: JSON.parse }).catch(messageOf);
  if (request < lastApplied) return;
  lastApplied = request;
  if (typeof answer === 'string') {
    live.outage = answer;
  } else {
    const now = workerNow();
    live.connectors = new Map(answer.map((progress) => [progress.name, track(progress, now)]));
    live.updatedAt = now;
    live.outage = null;
  }
  updates.dispatchEvent(new Event('update'));
}

/** Each update asks the broker for every sink's lag, so a large worker is asked less often. */
export const startPolling = () => poll(refresh, () => Math.min(Math.max(2000, 20 * live.connectors.size), 10_000));

/**
 * Calls `show` after each update, and at once if there has been one.
 * @param {() => void} show
 * @param {AbortSignal} [signal]
 */
export function watch(show, signal) {
  updates.addEventListener('update', show, { signal });
  if (lastApplied) show();
}

/**
 * Resolves after the first update at which `condition` holds.
 * @param {() => boolean} condition
 * @param {AbortSignal} signal
 */
export const until = (condition, signal) =>
  new Promise((resolve) => {
    watch(() => {
      if (condition()) resolve(null);
    }, signal);
  });

/** @param {AbortSignal} signal */
export const firstUpdate = (signal) => until(() => live.updatedAt !== null, signal);
