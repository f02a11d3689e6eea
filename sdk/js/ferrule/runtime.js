// Logs, counters and waiting. `console.log` and `Date.now` work too.

import * as gauges from 'ferrule:plugin/gauges@0.1.0';
import * as host from 'ferrule:plugin/runtime@0.1.0';

const MAX_MS = 2 ** 31 - 1;

/**
 * The worker adds the connector's name and the task's number.
 * @param {"error" | "warn" | "info" | "debug" | "trace"} level
 * @param {string} message
 */
export function log(level, message) {
  host.log(level, message);
}

/**
 * Adds to one of the task's counters.
 * @param {string} name
 * @param {number | bigint} amount
 */
export function count(name, amount = 1) {
  host.count(name, BigInt(amount));
}

/**
 * Replaces a gauge's value.
 * @param {string} name It should end in its unit.
 * @param {number} value
 * @param {string} subject What was measured, such as a table.
 */
export function setGauge(name, value, subject = '') {
  gauges.set(name, subject, value);
}

/**
 * Replaces the progress that the task last reported.
 * @param {string} phase a word such as `snapshot`
 * @param {{ done?: number | bigint, total?: number | bigint, lagMs?: number | bigint }} figures
 */
export function report(phase, figures = {}) {
  const given = Object.entries(figures).filter(([, figure]) => figure !== undefined);
  host.report({ phase, ...Object.fromEntries(given.map(([name, figure]) => [name, BigInt(figure)])) });
}

/**
 * Returns early if the worker interrupts the task, as it does for a stop.
 * @param {number} ms
 */
export function wait(ms) {
  host.wait(millis(ms));
}

/**
 * Sets how long the worker waits after the Retriable that this call is about to throw.
 * @param {number} ms
 */
export function retryAfter(ms) {
  host.retryAfter(millis(ms));
}

/** Says whether the source is being stopped. From then on, every call that waits is interrupted. */
export function isStopping() {
  return host.isStopping();
}

/**
 * Rounds up, so that a short wait does not become a spin.
 * @param {number} ms
 */
export function millis(ms) {
  return Math.ceil(Math.min(Math.max(ms, 0), MAX_MS));
}
