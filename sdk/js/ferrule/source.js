// Reading an outside system.
/* eslint no-unused-vars: ["error", { "argsIgnorePattern": "^_" }] -- a base class only names its parameters */

import * as positions from 'ferrule:plugin/positions@0.1.0';

import { BadConfig, Fatal, PluginError } from './errors.js';
import { parseJson, toJson } from './json.js';
import { Plugin, synchronous } from './plugin.js';
import { ownBytes, toBytes } from './text.js';
import { BatchWriter, Sender } from './wire.js';
/** @import { Config, Settings } from "./config.js" */
/** @import { Record } from "./record.js" */

/** @typedef {{ [name: string]: any }} FlatJson A partition or an offset: text, numbers, bigints, booleans or null. */

const FULL_BYTES = 1 << 20;
// A poll must end well within its CPU limit, and soon after a stop.
const FULL_RECORDS = 2048;

/**
 * Where a partition stands, if it was ever checkpointed. It is stale if the offset was changed from outside, and its
 * next checkpoint then starts from an empty state.
 * @param {FlatJson} partition
 * @returns {{ offset: FlatJson, state: Map<string, Uint8Array>, stale: boolean } | undefined}
 */
export function position(partition) {
  let stored;
  try {
    stored = positions.get(toJson(partition));
  } catch (error) {
    const { payload } = /** @type {{ payload?: { kind: string, message: string } }} */ (error);
    throw payload ? Object.assign(new PluginError(payload.message), { errorKind: payload.kind }) : error;
  }
  if (!stored) return stored;
  const state = new Map(stored.state.map(([key, value]) => [key, ownBytes(value)]));
  return { offset: parseJson(stored.offset), state, stale: stored.stale };
}

/** The records and checkpoints of one poll. */
export class SourceBatch {
  #writer;
  #checkpoints;
  #maxRecords;

  /**
   * @param {BatchWriter} writer
   * @param {object[]} checkpoints
   * @param {number} maxRecords
   */
  constructor(writer, checkpoints, maxRecords) {
    this.#writer = writer;
    this.#checkpoints = checkpoints;
    // jco hands over the upper half of a u32 as negative.
    this.#maxRecords = Math.min(maxRecords >>> 0, FULL_RECORDS);
  }

  /** @param {Record} record */
  push(record) {
    this.#writer.push(record);
  }

  /**
   * Says that after the records so far, `partition` stands at `offset`.
   * @param {FlatJson} partition
   * @param {FlatJson} offset
   * @param {object} options
   * @param {{ [key: string]: Uint8Array | string | null }} [options.state] Entries to put, or with null to delete.
   * @param {"none" | "commit" | "abort"} [options.boundary] Ends the Kafka transaction, if the connector decides that.
   */
  checkpoint(partition, offset, { state = {}, boundary = 'none' } = {}) {
    this.#checkpoints.push({
      records: this.#writer.length,
      partition: toJson(partition),
      offset: toJson(offset),
      state: Object.entries(state).map(([key, value]) => ({ key, value: value === null ? undefined : toBytes(value) })),
      boundary,
    });
  }

  /** The batch is large enough, or holds what a rate limit allows: checkpoint and return. */
  get isFull() {
    return this.#writer.length >= this.#maxRecords || this.#writer.weight >= FULL_BYTES;
  }
}

/** One object is one task. Its constructor gets the config, and calls `position` to learn where to resume. */
export class Source extends Plugin {
  /** A task that starts from a stored checkpoint sends no record from before it again. */
  static exactlyOnce = false;
  /** Its checkpoints say where transactions end. */
  static setsBoundaries = false;

  /**
   * Adds records and checkpoints. With nothing to add, wait in a call of the SDK, then return.
   * What was added before a PluginError is still delivered.
   * @param {SourceBatch} _out
   * @returns {void}
   */
  poll(_out) {
    throw new Fatal('a source must define poll');
  }

  /**
   * The offset is on disk, so whatever lies before it may be released upstream.
   * @param {FlatJson} _partition
   * @param {FlatJson} _offset
   */
  durable(_partition, _offset) {}

  /** Called every few seconds in place of `poll` while the task is paused or held back. */
  keepAlive() {}

  /**
   * An operator's order. The next checkpoint should hold what is left to do for it.
   * @param {any} _signal
   * @returns {void}
   */
  signal(_signal) {
    throw new BadConfig('this connector takes no signals');
  }

  /** The last call. A crash comes without it. */
  stop() {}

  /**
   * Splits the work into at most that many tasks.
   * @param {Settings} settings
   * @param {number} _maxTasks
   */
  static taskConfigs(settings, _maxTasks) {
    return [settings];
  }

  /**
   * May refuse new offsets by throwing. True says that none are kept elsewhere, or that they were changed too.
   * @param {Config} _config
   * @param {{ partition: FlatJson | null, offset: FlatJson | null }[]} _changes
   */
  static alterOffsets(_config, _changes) {
    return false;
  }
}

export class SourceTask {
  #sender = new Sender();
  /** @type {PluginError[]} */
  #deferred = [];

  /** @param {Source} source */
  constructor(source) {
    this.source = source;
  }

  /** @param {number} maxRecords */
  poll(maxRecords) {
    if (this.#deferred.length > 0) throw this.#deferred.pop();
    const writer = new BatchWriter(this.#sender);
    /** @type {object[]} */
    const checkpoints = [];
    try {
      synchronous(this.source.poll(new SourceBatch(writer, checkpoints, maxRecords)));
    } catch (error) {
      if (!(error instanceof PluginError) || writer.length + checkpoints.length === 0) throw error;
      // The source has moved past what it added, so the error must not take that with it.
      this.#deferred.push(error);
    }
    return { batch: writer.finish(), checkpoints };
  }
}
