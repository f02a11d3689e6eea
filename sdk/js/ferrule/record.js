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

/** A value with its schema. If it is never read, its original bytes are passed on. */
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
      if (encoding === MSGPACK) {
        const unpacked = unpack(bytes, this.schema);
        this.#value = unpacked.value;
        this.#originals = unpacked.originals;
      } else if (encoding === TEXT) {
        this.#value = toText(bytes);
      } else if (encoding === BYTES) {
        this.#value = readBytes(bytes, this.schema);
      }
      // The caller may change the value in place, so the original bytes can no longer be used.
      this.#encoded = undefined;
    }
    return this.#value;
  }

  /**
   * Appends the encoded value to `out`, and returns its encoding.
   * @param {ByteBuffer} out
   */
  encode(out) {
    if (this.#encoded) {
      out.append(this.#encoded.bytes);
      return this.#encoded.encoding;
    }
    const value = this.#value;
    const type = this.schema?.logical ?? this.schema?.type;
    if (value === null) return NULL;
    if (typeof value === 'string' && (type ?? 'string') === 'string') {
      out.append(toBytes(value));
      return TEXT;
    }
    if (value instanceof Uint8Array && (type ?? 'bytes') === 'bytes') {
      out.append(value);
      return BYTES;
    }
    pack(out, value, this.schema, this.#originals);
    return MSGPACK;
  }

  /**
   * Returns a copy with another value or schema. An argument that is undefined changes nothing.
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
   * Returns a copy with the given parts replaced. The others stay, schemas included.
   * @param {Partial<Parts>} changes
   */
  with(changes) {
    const { topic = this.topic, headers = this.headers } = changes;
    const { partition = this.partition, timestamp = this.timestamp } = changes;
    const record = new Record({ topic, headers, partition, timestamp });
    // A part that is named but undefined is null: keeping it could pass on what was meant to be removed.
    const key = 'key' in changes ? (changes.key ?? null) : undefined;
    const value = 'value' in changes ? (changes.value ?? null) : undefined;
    record.keyDatum = this.keyDatum.with(key, changes.keySchema);
    record.valueDatum = this.valueDatum.with(value, changes.valueSchema);
    return record;
  }
}
