// Files for what does not fit the plugin's memory. They have no name, need no grant, and are gone once closed.

import * as host from 'ferrule:plugin/scratch@0.1.0';

import { callIo } from './errors.js';
import { ownBytes, toBytes } from './text.js';

export class ScratchFile {
  handle = callIo(() => host.ScratchFile.create());

  /**
   * The file grows as needed.
   * @param {number} position
   * @param {Uint8Array | string} data
   */
  write(position, data) {
    const bytes = toBytes(data);
    callIo(() => this.handle.write(BigInt(position), bytes));
  }

  /**
   * Reads exactly that many bytes, which are at most 16 MiB.
   * @param {number} position
   * @param {number} length
   */
  read(position, length) {
    return ownBytes(callIo(() => this.handle.read(BigInt(position), length)));
  }

  close() {
    this.handle[Symbol.dispose]();
  }
}
