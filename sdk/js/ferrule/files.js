// Files that the connector's config grants.

import * as host from 'ferrule:plugin/files@0.1.0';

import { Fatal, IoError, callIo } from './errors.js';
import { millis } from './runtime.js';
import { ownBytes, toBytes } from './text.js';

/** @typedef {{ size: number, identity: string }} FileStatus The identity is equal for two names of one file. */

export class File {
  #file;

  /**
   * @param {string} path
   * @param {"read" | "append"} mode `append` creates the file if it is missing, and allows reading too
   */
  constructor(path, mode = 'read') {
    this.#file = callIo(() => host.File.open(path, mode));
  }

  /**
   * Reads at most 16 MiB. Within that, it returns less than was asked only at the end of the file.
   * @param {number | bigint} position
   * @param {number} length
   */
  read(position, length) {
    return ownBytes(callIo(() => this.#file.read(BigInt(position), length)));
  }

  /**
   * With `ifSize`, nothing is written unless the file has that size, and the result says whether it did.
   * @param {Uint8Array | string} data
   * @param {{ ifSize?: number }} options
   */
  append(data, { ifSize } = {}) {
    const bytes = toBytes(data);
    return callIo(() => this.#file.append(bytes, ifSize === undefined ? undefined : BigInt(ifSize)));
  }

  /** Returns once the contents would survive a power cut. */
  sync() {
    try {
      callIo(() => this.#file.sync());
    } catch (error) {
      // A second sync may succeed although the data is lost.
      throw error instanceof IoError ? new Fatal(error.message) : error;
    }
  }

  status() {
    return toFileStatus(callIo(() => this.#file.status()));
  }

  close() {
    this.#file[Symbol.dispose]();
  }
}

/**
 * Looks up the file that has this name now, if there is one.
 * @param {string} path
 */
export function status(path) {
  try {
    return toFileStatus(callIo(() => host.status(path)));
  } catch (error) {
    if (error instanceof IoError && error.kind === 'not-found') return undefined;
    throw error;
  }
}

/**
 * Returns when the file may have changed since the last call, after the timeout, or on an interrupt.
 * @param {string} path
 * @param {number} timeoutMs
 */
export function waitForChange(path, timeoutMs) {
  callIo(() => host.waitForChange(path, millis(timeoutMs)));
}

/**
 * @param {host.FileStatus} status
 * @returns {FileStatus}
 */
function toFileStatus({ size, identity }) {
  return { size: Number(size), identity: identity.join(':') };
}
