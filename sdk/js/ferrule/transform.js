// The base class of a transform.
/* eslint no-unused-vars: ["error", { "argsIgnorePattern": "^_" }] -- a base class only names its parameters */

import { Fatal, rejectionReason } from './errors.js';
import { Plugin, synchronous } from './plugin.js';
import { Record } from './record.js';
import { BatchWriter, Receiver, Sender } from './wire.js';
/** @import { Batch, Rejection } from "./wire.js" */

/** Its constructor gets a config of the transform's own keys, without their `transforms.<alias>.` prefix. */
export class Transform extends Plugin {
  /**
   * Returns the outputs for one record. With none, it is dropped. BadRecord rejects this record alone.
   * @param {Record} _record
   * @returns {Iterable<Record>}
   */
  apply(_record) {
    throw new Fatal('a transform must define apply');
  }
}

export class TransformTask {
  #transform;
  #logTrace;
  #receiver = new Receiver();
  #sender = new Sender();

  /**
   * @param {Transform} transform
   * @param {(text: string) => void} logTrace
   */
  constructor(transform, logTrace) {
    this.#logTrace = logTrace;
    this.#transform = transform;
  }

  /** @param {Batch} batch */
  apply(batch) {
    const writer = new BatchWriter(this.#sender);
    const inputs = [];
    /** @type {Rejection[]} */
    const rejections = [];
    for (const [index, record] of this.#receiver.receive(batch, (parts) => new Record(parts)).entries()) {
      try {
        for (const output of synchronous(this.#transform.apply(record))) writer.push(output);
      } catch (error) {
        writer.truncate(inputs.length);
        rejections.push({ index, message: rejectionReason(error, this.#logTrace) });
      }
      while (inputs.length < writer.length) inputs.push(index);
    }
    return { batch: writer.finish(), inputs: Uint32Array.from(inputs), rejections };
  }
}
