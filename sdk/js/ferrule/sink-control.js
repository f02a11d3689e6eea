// For a sink that holds records for longer than from one `flush` to the next, as in an open file.

import * as host from 'ferrule:plugin/sink-control@0.1.0';

import { Retriable } from './errors.js';
import { millis } from './runtime.js';

/**
 * Says why the worker makes the current call of `flush`. For `scheduled`, the sink may go on holding records. For
 * `replay`, replayed dead letters must be durable when the call returns. For `ending`, the task is about to pause, to
 * stop or to give up partitions.
 */
export function flushReason() {
  return host.reason();
}

/**
 * Asks for a call of `flush` within this time, even if no record comes.
 * @param {number} withinMs
 */
export function requestFlush(withinMs) {
  host.requestFlush(millis(withinMs));
}

/**
 * Makes the error for `put` or `flush` after which a new instance reads from the committed offsets.
 * @param {string} reason
 * @param {string} note
 */
export function restart(reason, note = '') {
  host.requestRestart(note);
  return new Retriable(reason);
}

/** Returns the note of the task's last such restart. It is lost when the task moves or is stopped. */
export function restartNote() {
  return host.restartNote() ?? null;
}
