// TCP to hosts that the connector's config grants. The worker does TLS.

import * as tcp from 'ferrule:plugin/tcp@0.1.0';

import { IoError, callIo } from './errors.js';
import { millis } from './runtime.js';
import { ownBytes, toBytes } from './text.js';

const TIMEOUT_MS = 30_000;

export class Connection {
  #connection;

  /**
   * @param {string} host
   * @param {number} port
   */
  constructor(host, port, timeoutMs = TIMEOUT_MS) {
    this.#connection = callIo(() => tcp.Connection.connect(host, port, millis(timeoutMs)));
  }

  /**
   * TLS may start mid-stream. `roots` replaces the system's, and `identity` is a chain with its key, in PEM.
   * @param {{ verification?: "nothing" | "chain" | "full", roots?: string, identity?: string }} options
   */
  startTls({ verification = 'full', roots, identity } = {}, timeoutMs = TIMEOUT_MS) {
    callIo(() => this.#connection.startTls({ verification, roots, identity }, millis(timeoutMs)));
  }

  /**
   * Returns null on a timeout or an interrupt, and no bytes once the peer has closed.
   * @param {number} length
   */
  read(length, timeoutMs = TIMEOUT_MS) {
    try {
      return ownBytes(callIo(() => this.#connection.read(length, millis(timeoutMs))));
    } catch (error) {
      if (error instanceof IoError && ['timed-out', 'interrupted'].includes(error.kind)) return null;
      throw error;
    }
  }

  /**
   * Writes everything. After an error the connection is closed.
   * @param {Uint8Array | string} data
   */
  write(data, timeoutMs = TIMEOUT_MS) {
    const bytes = toBytes(data);
    callIo(() => this.#connection.write(bytes, millis(timeoutMs)));
  }

  close() {
    this.#connection[Symbol.dispose]();
  }
}
