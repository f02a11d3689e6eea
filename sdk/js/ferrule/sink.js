// Writing to an outside system.
/* eslint no-unused-vars: ["error", { "argsIgnorePattern": "^_" }] -- a base class only names its parameters */

import { Fatal } from './errors.js';
import { Plugin, synchronous } from './plugin.js';
import { Record } from './record.js';
import { Receiver } from './wire.js';
/** @import { Config, Settings } from "./config.js" */
/** @import { Parts } from "./record.js" */
/** @import { Batch } from "./wire.js" */

/** @typedef {{ topic: string, partition: number }} TopicPartition */
/** @typedef {TopicPartition & { offset: bigint }} PartitionOffset The offset is that of the next record to read. */
/** @typedef {{ topics: Uint32Array, partitions: Int32Array, offsets: BigInt64Array, replayed: boolean }} Origins */

/** A record that also knows where it was read. */
export class SinkRecord extends Record {
  /** @type {string | undefined} */
  rejection;

  /**
   * @param {Parts} parts
   * @param {Origins} origins
   * @param {number} at
   * @param {string[]} topics
   */
  constructor(parts, origins, at, topics) {
    super(parts);
    /** @type {TopicPartition} Before any transform. */
    this.origin = { topic: topics[origins.topics[at]], partition: origins.partitions[at] };
    this.offset = origins.offsets[at];
    /** A dead letter that is being replayed, so newer records may have come before it. */
    this.isReplayed = origins.replayed;
  }

  /**
   * Says, during `put`, that this record can never be written. The connector's error handling does the rest.
   * @param {string} reason
   */
  reject(reason) {
    this.rejection = String(reason);
  }
}

/** One object is one task. Its constructor gets the config and the name of the task's consumer group. */
export class Sink extends Plugin {
  /** It keeps each key's last offset, deleted keys included, and ignores a replayed record that is older. */
  static keepsPositions = false;

  /**
   * After Retriable, the same records come again.
   * @param {SinkRecord[]} _records
   * @returns {void}
   */
  put(_records) {
    throw new Fatal('a sink must define put');
  }

  /**
   * Makes what was put durable, and answers with how far that holds: usually the offsets that it was given.
   * @param {PartitionOffset[]} _current
   * @returns {PartitionOffset[]}
   */
  flush(_current) {
    throw new Fatal('a sink must define flush');
  }

  /**
   * The task now reads these partitions too. It may answer with offsets to read them from.
   * @param {TopicPartition[]} _partitions
   * @returns {PartitionOffset[] | void}
   */
  open(_partitions) {}

  /**
   * The task no longer reads these partitions.
   * @param {TopicPartition[]} _partitions
   */
  close(_partitions) {}

  /** Called every few seconds while the task is paused. */
  keepAlive() {}

  /** The last call. A crash comes without it. */
  stop() {}

  /**
   * Splits the work into at most that many tasks.
   * @param {Settings} settings
   * @param {number} maxTasks
   */
  static taskConfigs(settings, maxTasks) {
    return Array.from({ length: maxTasks }, () => settings);
  }

  /**
   * May refuse new offsets by throwing. True says that none are kept elsewhere, or that they were changed too.
   * @param {Config} _config
   * @param {(TopicPartition & { offset?: bigint })[]} _changes
   */
  static alterOffsets(_config, _changes) {
    return false;
  }
}

export class SinkTask {
  #receiver = new Receiver();

  /** @param {Sink} sink */
  constructor(sink) {
    this.sink = sink;
  }

  /**
   * @param {Batch} batch
   * @param {Origins} origins
   */
  put(batch, origins) {
    const records = this.#receiver.receive(batch, (parts, at) => new SinkRecord(parts, origins, at, batch.topics));
    // A copy, because the sink may reorder its array.
    synchronous(this.sink.put([...records]));
    return records.flatMap(({ rejection }, index) => (rejection === undefined ? [] : [{ index, message: rejection }]));
  }
}
