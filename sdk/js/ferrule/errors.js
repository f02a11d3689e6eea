// Errors that tell the worker what to do. Any other error is a crash, after which the task restarts. In a transform or a
// converter it is a bad record.

import { framesOf } from './trace.js';

/** @typedef {"retriable" | "bad-record" | "bad-config" | "fatal"} ErrorKind */
/** @typedef {"denied" | "not-found" | "timed-out" | "interrupted" | "unavailable" | "other"} IoErrorKind */

/** The message reaches the task's status and the log, so it must hold no secret. */
export class PluginError extends Error {
  /** @type {ErrorKind} */
  errorKind = 'fatal';
}

/** The worker repeats the call, with back-off. */
export class Retriable extends PluginError {
  errorKind = /** @type {const} */ ('retriable');
}

/** One record can never be handled. */
export class BadRecord extends PluginError {
  errorKind = /** @type {const} */ ('bad-record');
}

/** The task fails, and the message says which setting to change. */
export class BadConfig extends PluginError {
  errorKind = /** @type {const} */ ('bad-config');
}

/** The task fails. */
export class Fatal extends PluginError {}

/** An error from files, TCP or HTTP. If it is not caught, the worker retries where the failure may be temporary. */
export class IoError extends PluginError {
  /**
   * @param {IoErrorKind} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
    /** @type {ErrorKind} */
    this.errorKind = kind === 'denied' ? 'bad-config' : 'fatal';
    if (['timed-out', 'interrupted', 'unavailable'].includes(kind)) this.errorKind = 'retriable';
  }
}

/**
 * Says why a transform or a converter rejects a record, or throws the error again if it is not the record's.
 * @param {unknown} error
 * @param {(text: string) => void} logTrace
 */
export function rejectionReason(error, logTrace) {
  if (error instanceof BadRecord) return error.message;
  // The engine throws a string when it is out of memory.
  if (error instanceof PluginError || !(error instanceof Error)) throw error;
  // The error's own text may quote the record.
  logTrace(String(error));
  return `${error.name} at ${framesOf(error).join(', from ')}. The log has its text at the level TRACE`;
}

/**
 * Calls an import that may fail with an `io-error`.
 * @template T
 * @param {() => T} call
 */
export function callIo(call) {
  try {
    return call();
  } catch (error) {
    const { payload } = /** @type {{ payload?: { kind: IoErrorKind, message: string } }} */ (error);
    throw payload ? new IoError(payload.kind, payload.message) : error;
  }
}
