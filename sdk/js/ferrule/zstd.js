// Zstandard, for data of at most 64 MiB.

import * as host from 'ferrule:plugin/zstd@0.1.0';

import { callIo } from './errors.js';
import { ownBytes, toBytes } from './text.js';

/**
 * @param {Uint8Array | string} data
 * @param {number} level From 1 to 19
 */
export function compress(data, level = 3) {
  const bytes = toBytes(data);
  return ownBytes(callIo(() => host.compress(bytes, level)));
}

/** @param {Uint8Array} data */
export function decompress(data) {
  return ownBytes(callIo(() => host.decompress(data)));
}
