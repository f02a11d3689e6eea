// UTF-8, where the defaults would change text silently.

import { BadRecord } from './errors.js';

const encoder = new TextEncoder();
const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

/** @param {string | Uint8Array} data */
export function toBytes(data) {
  if (typeof data !== 'string') return data;
  if (!data.isWellFormed()) throw new BadRecord('text is not valid Unicode');
  return encoder.encode(data);
}

/**
 * The worker's arrays are made in another realm, so `instanceof` does not know them. This copies nothing.
 * @param {Uint8Array} bytes
 */
export function ownBytes(bytes) {
  return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** @param {Uint8Array} bytes */
export function toText(bytes) {
  try {
    return decoder.decode(bytes);
  } catch {
    throw new BadRecord('text is not valid UTF-8');
  }
}
