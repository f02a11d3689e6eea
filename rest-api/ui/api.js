// Requests to the worker that serves this page.

import { parseExact } from './json.js';

/** This is a little over the worker's own time limit, so that the worker's error comes first. */
const TIMEOUT_MS = 95_000;

let clockSkewMs = 0;

/** The time by the worker's clock, against which its timestamps are compared. */
export const workerNow = () => Date.now() + clockSkewMs;

export class ApiError extends Error {
  /**
   * @param {number | null} status Null if nothing answered.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * A template tag that escapes each value for a URL.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export function path(parts, ...values) {
  // A browser resolves these even when they are escaped, and the request would reach another connector.
  if (values.some((value) => value === '.' || value === '..')) {
    throw new Error('A browser cannot address the names "." and "..". Use the REST API from another client.');
  }
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** @param {Response} response */
function updateClockSkew(response) {
  const skew = Date.parse(response.headers.get('Date') ?? '') - Date.now();
  // The header has whole seconds, so a small difference says nothing.
  clockSkewMs = Math.abs(skew) > 3000 ? skew : 0;
}

/**
 * @param {Response} response
 * @param {string} text
 */
function errorOf(response, text) {
  const isJson = response.headers.get('Content-Type')?.includes('json');
  return new ApiError(response.status, (isJson && JSON.parse(text).message) || `HTTP ${response.status}`);
}

/**
 * @typedef {object} Options
 * @property {AbortSignal} [signal]
 * @property {number} [timeoutMs]
 * @property {(text: string) => unknown} [parse]
 */

/**
 * @param {string} method
 * @param {string} route It is relative, so that a proxy may put the worker under a prefix.
 * @param {unknown} [body]
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function send(method, route, body, { signal, timeoutMs = TIMEOUT_MS, parse = parseExact } = {}) {
  const timeout = AbortSignal.timeout(timeoutMs);
  let response;
  let text;
  try {
    // The document's own URL may hold a login, which fetch refuses, so the base is built without it.
    response = await fetch(new URL(route, location.origin + location.pathname), {
      method,
      headers: { Accept: 'application/json', ...(body !== undefined && { 'Content-Type': 'application/json' }) },
      body: JSON.stringify(body),
      cache: 'no-store',
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    updateClockSkew(response);
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    const reason = timeout.aborted ? `did not answer in ${timeoutMs / 1000} s` : 'cannot be reached';
    throw new ApiError(null, `The worker ${reason}.`);
  }
  if (!response.ok) throw errorOf(response, text);
  return text ? parse(text) : null;
}

/**
 * @param {string} route
 * @param {Options} [options]
 */
export const get = (route, options) => send('GET', route, undefined, options);
