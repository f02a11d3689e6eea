// The base class of a converter.
/* eslint no-unused-vars: ["error", { "argsIgnorePattern": "^_" }] -- a base class only names its parameters */

import { Fatal, rejectionReason } from './errors.js';
import { Plugin, synchronous } from './plugin.js';
import { Record } from './record.js';
import { BatchWriter, Receiver, Sender } from './wire.js';
/** @import { Schema } from "./schema.js" */
/** @import { Value } from "./values.js" */
/** @import { Batch, Rejection } from "./wire.js" */

/** @typedef {{ value: Value, schema?: Schema | null }} Read */

/**
 * Its constructor gets a config of the converter's own keys, and `'key'` or `'value'`.
 *
 * Each record has the key or value that is to be converted as its value, and its headers as bytes. A header that is
 * pushed to it goes on with the record. BadRecord rejects that record alone.
 */
export class Converter extends Plugin {
  /** Whether it calls `schemaRegistry`. Then it takes Confluent's keys for the registry too. */
  static usesRegistry = false;

  /**
   * Returns what the topic is to hold.
   * @param {Record} _record
   * @returns {Uint8Array | string | null}
   */
  write(_record) {
    throw new Fatal('a converter must define write');
  }

  /**
   * Returns the value that the topic's bytes stand for, and its schema.
   * @param {Record} _record
   * @returns {Read}
   */
  read(_record) {
    throw new Fatal('a converter must define read');
  }

  /** The SDK calls this after each batch. A converter must then forget the registry's answers. */
  endBatch() {}
}

export class ConverterTask {
  #converter;
  #logTrace;
  #receiver = new Receiver();
  #sender = new Sender();

  /**
   * @param {Converter} converter
   * @param {(text: string) => void} logTrace
   */
  constructor(converter, logTrace) {
    this.#logTrace = logTrace;
    this.#converter = converter;
  }

  /** @param {Batch} batch */
  toTopic(batch) {
    return this.#convert(batch, (record) => ({ value: synchronous(this.#converter.write(record)) }));
  }

  /** @param {Batch} batch */
  fromTopic(batch) {
    return this.#convert(batch, (record) => synchronous(this.#converter.read(record)));
  }

  /**
   * @param {Batch} batch
   * @param {(record: Record) => Read} convert
   */
  #convert(batch, convert) {
    const writer = new BatchWriter(this.#sender);
    /** @type {Rejection[]} */
    const rejections = [];
    try {
      for (const [index, record] of this.#receiver.receive(batch, (parts) => new Record(parts)).entries()) {
        const earlierHeaders = record.headers.length;
        try {
          const { value, schema } = convert(record);
          // A result that was forgotten must not pass for a tombstone.
          if (value === undefined) throw new TypeError('a converter must return its result, or null');
          const headers = record.headers.slice(earlierHeaders);
          writer.push(new Record({ topic: '', value, valueSchema: schema, headers }));
        } catch (error) {
          rejections.push({ index, message: rejectionReason(error, this.#logTrace) });
        }
      }
    } finally {
      this.#converter.endBatch();
    }
    return { batch: writer.finish(), rejections };
  }
}
