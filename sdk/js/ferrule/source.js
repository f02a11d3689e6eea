// The base class of a source, and the batch that it fills.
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
 * Returns a partition's stored offset and state, if it has any. They are stale if the offset was changed from outside,
 * and the next checkpoint then starts from an empty state.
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
   * Marks `offset` as the offset of `partition` after the records so far.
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

  /** Says whether the batch has reached its size or the rate limit. If so, add a checkpoint and return. */
  get isFull() {
    return this.#writer.length >= this.#maxRecords || this.#writer.sizeBytes >= FULL_BYTES;
  }
}

/** Each task is one object. Its constructor gets the config, and calls `position` to learn where to resume. */
export class Source extends Plugin {
  /** A task that starts from a stored checkpoint sends no record from before it again. */
  static exactlyOnce = false;
  /** The source's checkpoints say where transactions end. */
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
   * The offset is stored, so the source system may discard what lies before it.
   * @param {FlatJson} _partition
   * @param {FlatJson} _offset
   */
  durable(_partition, _offset) {}

  /** The worker calls this every few seconds in place of `poll` during a pause or backpressure. */
  keepAlive() {}

  /**
   * Handles a signal from the operator. The next checkpoint should store any work that is left to do for it.
   * @param {any} _signal
   * @returns {void}
   */
  signal(_signal) {
    throw new BadConfig('this connector takes no signals');
  }

  /** This is the last call. The worker does not make it after a crash. */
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
   * Throw to refuse the change. Return true if no offsets are kept elsewhere, or those were changed too.
   * @param {Config} _config
   * @param {{ partition: FlatJson | null, offset: FlatJson | null }[]} _changes
   */
  static alterOffsets(_config, _changes) {
    return false;
  }
}

export class SourceTask {
  #sender = new Sender();
  /** @type {PluginError | undefined} */
  #deferredError;

  /** @param {Source} source */
  constructor(source) {
    this.source = source;
  }

  /** @param {number} maxRecords */
  poll(maxRecords) {
    const deferredError = this.#deferredError;
    this.#deferredError = undefined;
    if (deferredError) throw deferredError;
    const writer = new BatchWriter(this.#sender);
    /** @type {object[]} */
    const checkpoints = [];
    try {
      synchronous(this.source.poll(new SourceBatch(writer, checkpoints, maxRecords)));
    } catch (error) {
      if (!(error instanceof PluginError) || writer.length + checkpoints.length === 0) throw error;
      // The source has moved past what it added, so that is delivered now, and the next poll fails.
      this.#deferredError = error;
    }
    return { batch: writer.finish(), checkpoints };
  }
}
