// Follows a growing file, and sends each of its lines.

import { Fatal, Record, Source, component, files, position } from '#ferrule';
/** @import { Config, Key, SourceBatch } from "#ferrule" */

const READ_BYTES = 1 << 20;
const NEWLINE = 10;
const decoder = new TextDecoder();

class Lines extends Source {
  static className = '{{class}}';
  static version = '0.1.0';
  /** @type {Key[]} */
  static keys = [
    // The plugin can reach only what the operator writes under a key that has a grant.
    { name: 'file', type: 'string', documentation: 'The file to follow.', required: true, grant: 'read-path' },
    { name: 'topic', type: 'string', documentation: 'The topic that gets the lines.', required: true, nonEmpty: true },
  ];

  /** @param {Config} config */
  constructor(config) {
    super();
    this.path = config.file;
    this.topic = config.topic;
    this.file = new files.File(this.path);
    this.partition = { file: this.path };
    const stored = position(this.partition);
    this.position = stored ? stored.offset.position : 0;
  }

  /** @param {SourceBatch} out */
  poll(out) {
    const chunk = this.file.read(this.position, READ_BYTES);
    let start = 0;
    // A line with no end is still being written.
    for (let end; (end = chunk.indexOf(NEWLINE, start)) >= 0; start = end + 1) {
      if (out.isFull) break;
      out.push(new Record({ topic: this.topic, value: decoder.decode(chunk.subarray(start, end)) }));
    }
    if (start > 0) {
      this.position += start;
      // The worker stores this once the records before it are delivered.
      out.checkpoint(this.partition, { position: this.position });
    } else if (chunk.length === READ_BYTES) {
      throw new Fatal(`the line at byte ${this.position} is longer than ${READ_BYTES} bytes`);
    } else {
      files.waitForChange(this.path, 60_000);
    }
  }
}

export const { plugin, source, signals, transactions, sink, transform } = component(Lines);
