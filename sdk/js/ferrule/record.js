// Records, whose parts are decoded when they are first read.

import { pack } from './pack.js';
import { toBytes, toText } from './text.js';
import { readBytes, unpack } from './unpack.js';
/** @import { ByteBuffer } from "./buffer.js" */
/** @import { Schema } from "./schema.js" */
/** @import { Originals } from "./unpack.js" */
/** @import { Value } from "./values.js" */

// The encodings of `wit/records.wit`.
const [NULL, BYTES, TEXT, MSGPACK] = [0, 1, 2, 3];

/** A value with its schema. One that was never read goes on as the bytes that came. */
export class Datum {
  #value;
  #encoded;
  /** @type {Originals | undefined} */
  #originals;

  /**
   * @param {Value} value
   * @param {Schema | null} schema
   * @param {{ encoding: number, bytes: Uint8Array }} [encoded]
   */
  constructor(value, schema, encoded) {
    this.#value = value ?? null;
    /** @readonly */
    this.schema = schema;
    this.#encoded = encoded;
  }

  get value() {
    if (this.#encoded) {
      const { encoding, bytes } = this.#encoded;
      if (encoding === MSGPACK) ({ value: this.#value, originals: this.#originals } = unpack(bytes, this.schema));
      else if (encoding === TEXT) this.#value = toText(bytes);
      else if (encoding === BYTES) this.#value = readBytes(bytes, this.schema);
      // The reader may change it in place.
      this.#encoded = undefined;
    }
    return this.#value;
  }

  /**
   * Appends it, and returns the encoding.
   * @param {ByteBuffer} out
   */
  encode(out) {
    const [value, type] = [this.#value, this.schema?.logical ?? this.schema?.type];
    if (this.#encoded) {
      out.append(this.#encoded.bytes);
      return this.#encoded.encoding;
    }
    if (value === null) return NULL;
    const isText = typeof value === 'string';
    if (isText ? (type ?? 'string') === 'string' : value instanceof Uint8Array && (type ?? 'bytes') === 'bytes') {
      out.append(toBytes(value));
      return isText ? TEXT : BYTES;
    }
    pack(out, value, this.schema, this.#originals);
    return MSGPACK;
  }

  /**
   * What is undefined stays.
   * @param {Value} value
   * @param {Schema | null | undefined} schema
   */
  with(value, schema) {
    if (value === undefined && schema === undefined) return this;
    const changed = new Datum(value === undefined ? this.value : value, schema === undefined ? this.schema : schema);
    changed.#originals = this.#originals;
    return changed;
  }
}

export class Header {
  /**
   * @param {string} name
   * @param {Value} value
   * @param {Schema | null} schema
   */
  constructor(name, value = null, schema = null) {
    this.name = name;
    this.datum = new Datum(value, schema);
  }

  get value() {
    return this.datum.value;
  }

  get schema() {
    return this.datum.schema;
  }
}

/**
 * @typedef {object} Parts
 * @property {string} topic
 * @property {Value} [value] Null with no schema is a tombstone.
 * @property {Schema | null} [valueSchema]
 * @property {Value} [key]
 * @property {Schema | null} [keySchema]
 * @property {Header[]} [headers]
 * @property {number | null} [partition]
 * @property {number | null} [timestamp] Milliseconds since 1970.
 */

export class Record {
  /** @param {Parts} parts */
  constructor(parts) {
    this.topic = parts.topic;
    this.partition = parts.partition ?? null;
    this.timestamp = parts.timestamp ?? null;
    this.headers = parts.headers ? [...parts.headers] : [];
    this.keyDatum = new Datum(parts.key, parts.keySchema ?? null);
    this.valueDatum = new Datum(parts.value, parts.valueSchema ?? null);
  }

  get key() {
    return this.keyDatum.value;
  }

  get keySchema() {
    return this.keyDatum.schema;
  }

  get value() {
    return this.valueDatum.value;
  }

  get valueSchema() {
    return this.valueDatum.schema;
  }

  /**
   * A copy that keeps all that is not named, schemas included.
   * @param {Partial<Parts>} changes
   */
  with(changes) {
    const { topic = this.topic, headers = this.headers } = changes;
    const { partition = this.partition, timestamp = this.timestamp } = changes;
    const record = new Record({ topic, headers, partition, timestamp });
    // A part that is named but undefined is null: keeping it could pass on what was meant to be removed.
    record.keyDatum = this.keyDatum.with('key' in changes ? (changes.key ?? null) : undefined, changes.keySchema);
    const value = 'value' in changes ? (changes.value ?? null) : undefined;
    record.valueDatum = this.valueDatum.with(value, changes.valueSchema);
    return record;
  }
}
