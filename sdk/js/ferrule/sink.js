// The base class of a sink, and the records that it gets.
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
   * @param {number} index
   * @param {string[]} topics
   */
  constructor(parts, origins, index, topics) {
    super(parts);
    /** @type {TopicPartition} The topic and partition that it was read from, before any transform. */
    this.origin = { topic: topics[origins.topics[index]], partition: origins.partitions[index] };
    this.offset = origins.offsets[index];
    /** This is true for a dead letter that is being replayed. Newer records may have come before it. */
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

/** Each task is one object of the class. Its constructor gets the config and the name of the task's consumer group. */
export class Sink extends Plugin {
  /** Set this if the sink stores each key's last offset, even after a delete, and ignores older replays. */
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
   * Makes the records from `put` durable, and returns the offsets to commit, usually those that it was given.
   * @param {PartitionOffset[]} _current
   * @returns {PartitionOffset[]}
   */
  flush(_current) {
    throw new Fatal('a sink must define flush');
  }

  /**
   * These partitions are now assigned to the task. It may return offsets to read them from.
   * @param {TopicPartition[]} _partitions
   * @returns {PartitionOffset[] | void}
   */
  open(_partitions) {}

  /**
   * These partitions are no longer assigned to the task.
   * @param {TopicPartition[]} _partitions
   */
  close(_partitions) {}

  /** The worker calls this every few seconds while the task is paused. */
  keepAlive() {}

  /** This is the last call. The worker does not make it after a crash. */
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
   * Throw to refuse the change. Return true if no offsets are kept elsewhere, or those were changed too.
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
    const records = this.#receiver.receive(
      batch,
      (parts, index) => new SinkRecord(parts, origins, index, batch.topics),
    );
    // The sink gets a copy, because it may reorder its array.
    synchronous(this.sink.put([...records]));
    return records.flatMap(({ rejection }, index) => (rejection === undefined ? [] : [{ index, message: rejection }]));
  }
}
