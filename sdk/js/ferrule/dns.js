// The SRV and TXT records of a granted host, whose name may begin with labels such as `_db._tcp`.

import * as host from 'ferrule:plugin/dns@0.1.0';

import { callIo } from './errors.js';
import { millis } from './runtime.js';

/**
 * Gives the host and the port of each SRV record. A connection to one needs a grant of its own.
 * @param {string} name
 */
export function services(name, timeoutMs = 30_000) {
  return callIo(() => host.services(name, millis(timeoutMs))).map(([host, port]) => ({ host, port }));
}

/**
 * Gives the text of each TXT record.
 * @param {string} name
 */
export function texts(name, timeoutMs = 30_000) {
  return callIo(() => host.texts(name, millis(timeoutMs)));
}
