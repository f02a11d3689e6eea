// AWS's signatures, version 4, for requests to granted hosts.

import * as host from 'ferrule:plugin/aws@0.1.0';

import { callIo } from './errors.js';

/**
 * Returns all the headers to send. The given ones need `x-amz-content-sha256`: the body's hash or UNSIGNED-PAYLOAD.
 * @param {host.Login} login Without a key, the worker signs as its machine, for the hosts in its `sandbox.aws.hosts`
 * @param {string} method
 * @param {string} url
 * @param {{ [name: string]: string }} headers
 */
export function sign(login, method, url, headers) {
  return Object.fromEntries(callIo(() => host.sign(login, method, url, Object.entries(headers))));
}
