// Appends each record's value to a file, as a line of JSON.

import { BadRecord, Sink, component, files, toJson } from '#ferrule';
/** @import { Config, Key, PartitionOffset, SinkRecord } from "#ferrule" */

class JsonLines extends Sink {
  static className = '{{class}}';
  static version = '0.1.0';
  /** @type {Key[]} */
  static keys = [
    // The plugin can reach only what the operator writes under a key that has a grant.
    { name: 'file', type: 'string', documentation: 'The file to append to.', required: true, grant: 'write-path' },
  ];

  /** @param {Config} config */
  constructor(config) {
    super();
    this.file = new files.File(config.file, 'append');
  }

  /** @param {SinkRecord[]} records */
  put(records) {
    let lines = '';
    for (const record of records) {
      try {
        lines += `${toJson(record.value)}\n`;
      } catch (error) {
        if (!(error instanceof BadRecord)) throw error;
        // The connector's errors.tolerance decides between failing and a dead letter.
        record.reject(error.message);
      }
    }
    this.file.append(lines);
  }

  /**
   * The worker commits only the offsets that this returns.
   * @param {PartitionOffset[]} current
   */
  flush(current) {
    this.file.sync();
    return current;
  }
}

export const { plugin, source, signals, transactions, sink, transform } = component(JsonLines);
