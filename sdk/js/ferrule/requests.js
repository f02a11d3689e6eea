// HTTP requests that go on while the plugin does other work, also between its calls. They follow no redirect.

import * as host from 'ferrule:plugin/requests@0.1.0';

import { IoError, callIo } from './errors.js';
import { toResponse } from './http.js';
import { millis } from './runtime.js';
import { toBytes } from './text.js';
/** @import { ScratchFile } from "./scratch.js" */

/**
 * @typedef {{ file: ScratchFile, pieces: [number, number][] }} StoredBody
 * Each piece is a position and a length. The pieces must not change until the request has ended.
 */

/**
 * Sets the certificates of later requests, as `Connection.startTls` takes them.
 * @param {{ verification?: "nothing" | "chain" | "full", roots?: string, identity?: string }} options
 */
export function setTls({ verification = 'full', roots, identity }) {
  host.setTls({ verification, roots, identity });
}

/**
 * Returns the request's number. `stored` is sent in place of `body`. At most 64 requests may be untaken.
 * @param {string} method
 * @param {string} url
 * @param {{ headers?: { [name: string]: string }, body?: Uint8Array | string, stored?: StoredBody, timeoutMs?: number }} options
 */
export function start(method, url, { headers = {}, body = '', stored, timeoutMs = 30_000 } = {}) {
  const request = { method, url, headers: Object.entries(headers), body: toBytes(body) };
  /** @type {host.StoredBody | undefined} */
  const pieces = stored && { file: stored.file.handle, pieces: stored.pieces.map(([at, len]) => [BigInt(at), len]) };
  return Number(callIo(() => host.start(request, pieces, millis(timeoutMs))));
}

/**
 * Gives the number and the outcome of a request that has ended, unless the time passes first or there is none.
 * @param {number} timeoutMs
 */
export function take(timeoutMs) {
  const ended = host.take(millis(timeoutMs));
  if (!ended) return null;
  const [number, { tag, val }] = ended;
  return { number: Number(number), outcome: tag === 'ok' ? toResponse(val) : new IoError(val.kind, val.message) };
}

/**
 * The server may still carry the request out.
 * @param {number} number
 */
export function cancel(number) {
  host.cancel(BigInt(number));
}
