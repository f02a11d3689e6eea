// HTTP and HTTPS to hosts that the connector's config grants.

import * as host from 'ferrule:plugin/http@0.1.0';

import { callIo } from './errors.js';
import { millis } from './runtime.js';
import { ownBytes, toBytes } from './text.js';

/**
 * Any status is a response, not an error.
 * @param {string} method
 * @param {string} url
 * @param {{ headers?: { [name: string]: string }, body?: Uint8Array | string, timeoutMs?: number }} options
 */
export function send(method, url, { headers = {}, body = '', timeoutMs = 30_000 } = {}) {
  const request = { method, url, headers: Object.entries(headers), body: toBytes(body) };
  return toResponse(callIo(() => host.send(request, millis(timeoutMs))));
}

/** @param {host.Response} response */
export function toResponse(response) {
  return {
    ...response,
    body: ownBytes(response.body),
    /** @param {string} name */
    header: (name) => response.headers.find(([key]) => key.toLowerCase() === name.toLowerCase())?.[1],
    text: () => new TextDecoder().decode(response.body),
  };
}
