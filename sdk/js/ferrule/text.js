// Strict UTF-8. The default encoder and decoder would silently replace invalid text.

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
 * Wraps the worker's bytes without copying them. Its arrays come from another realm, so `instanceof` fails on them.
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
