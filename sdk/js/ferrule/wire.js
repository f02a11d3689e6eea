// Encodes and decodes the batches that cross the plugin boundary. A schema is sent once, and then only its id.

import { ByteBuffer } from './buffer.js';
import { BadRecord } from './errors.js';
import { parseJson } from './json.js';
import { Datum, Header, Record } from './record.js';
import { Schema } from './schema.js';
import { ownBytes, toBytes } from './text.js';

/** @typedef {{ start: number, len: number }} Span */
/** @typedef {{ name: Span, value: { encoding: string, schema: number, span: Span } }} WireHeader */
/** @typedef {{ id: number, json: string }} Definition */
/** @typedef {{ index: number, message: string }} Rejection */
/**
 * @typedef {object} Batch
 * @property {Definition[]} schemas
 * @property {string[]} topics
 * @property {Uint8Array} records
 * @property {WireHeader[]} headers
 * @property {Uint8Array} data
 */

const ENCODINGS = ['null', 'bytes', 'text', 'msgpack'];
// Where `wit/records.wit` puts each part of a descriptor. All are little-endian.
const AT = { topic: 0, partition: 4, timestamp: 8, key: 16, value: 28, firstHeader: 40, headerCount: 44 };
const DESCRIPTOR_BYTES = 48;
// Schema ids start again from 1 at these sizes, which are well below the worker's limits.
const REUSE_AFTER_SCHEMAS = 4096;
const REUSE_AFTER_BYTES = 8 << 20;

const headerNames = new TextDecoder('utf-8', { ignoreBOM: true });

export class Receiver {
  /** @type {Map<number, Schema>} */
  #schemas = new Map();

  /**
   * @template {Record} R
   * @param {Batch} batch
   * @param {(parts: import("./record.js").Parts, index: number) => R} make
   */
  receive(batch, make) {
    for (const { id, json } of batch.schemas) this.#schemas.set(id, new Schema(parseJson(json)));
    const data = ownBytes(batch.data);
    const view = new DataView(batch.records.buffer, batch.records.byteOffset, batch.records.length);
    const word = (/** @type {number} */ at) => view.getUint32(at, true);
    /** @type {(encoding: number, schema: number, start: number, len: number) => Datum} */
    const datum = (encoding, schema, start, len) =>
      new Datum(null, this.#schemas.get(schema) ?? null, { encoding, bytes: data.subarray(start, start + len) });
    const slot = (/** @type {number} */ at) => datum(word(at) & 0xffff, word(at) >>> 16, word(at + 4), word(at + 8));

    const records = [];
    for (let at = 0; at < batch.records.length; at += DESCRIPTOR_BYTES) {
      const partition = view.getInt32(at + AT.partition, true);
      const timestamp = Number(view.getBigInt64(at + AT.timestamp, true));
      const parts = {
        topic: batch.topics[word(at + AT.topic)],
        partition: partition === -1 ? null : partition,
        timestamp: timestamp === -1 ? null : timestamp,
      };
      const record = make(parts, records.length);
      record.keyDatum = slot(at + AT.key);
      record.valueDatum = slot(at + AT.value);
      const first = word(at + AT.firstHeader);
      for (const { name, value } of batch.headers.slice(first, first + word(at + AT.headerCount))) {
        const header = new Header(headerNames.decode(batch.data.subarray(name.start, name.start + name.len)));
        header.datum = datum(ENCODINGS.indexOf(value.encoding), value.schema, value.span.start, value.span.len);
        record.headers.push(header);
      }
      records.push(record);
    }
    return records;
  }
}

/** Gives ids to schemas. A definition waits here until a batch is finished, so an abandoned batch loses none. */
export class Sender {
  /** @type {Map<string, number>} */
  #ids = new Map();
  #bytes = 0;
  /** @type {Definition[]} */
  #unsent = [];

  /** @param {Schema | null} schema */
  schemaId(schema) {
    if (!schema) return 0;
    let id = this.#ids.get(schema.json);
    if (!id) {
      id = this.#ids.size + 1;
      this.#ids.set(schema.json, id);
      this.#bytes += schema.json.length;
      this.#unsent.push({ id, json: schema.json });
    }
    return id;
  }

  endBatch() {
    if (this.#ids.size > REUSE_AFTER_SCHEMAS || this.#bytes > REUSE_AFTER_BYTES) {
      this.#ids.clear();
      this.#bytes = 0;
    }
    return this.#unsent.splice(0);
  }
}

export class BatchWriter {
  #sender;
  /** @type {Map<string, number>} */
  #topics = new Map();
  #records = new ByteBuffer();
  /** @type {WireHeader[]} */
  #headers = [];
  #data = new ByteBuffer();

  /** @param {Sender} sender */
  constructor(sender) {
    this.#sender = sender;
  }

  get length() {
    return this.#records.length / DESCRIPTOR_BYTES;
  }

  get sizeBytes() {
    return this.#records.length + this.#data.length;
  }

  /**
   * Adds no record if it throws.
   * @param {Record} record
   */
  push(record) {
    if (!(record instanceof Record)) throw new TypeError('expected a Record. Make one with new Record or record.with');
    const { topic } = record;
    const partition = record.partition ?? -1;
    const timestamp = record.timestamp ?? -1;
    if (typeof topic !== 'string') throw new BadRecord('the record has no topic');
    if (partition !== (Number(partition) | 0) || !Number.isInteger(timestamp) || Math.abs(timestamp) >= 2 ** 63) {
      throw new BadRecord('a partition must be an integer of 32 bits, and a timestamp one of 64, each as a number');
    }
    const key = this.#slot(record.keyDatum);
    const value = this.#slot(record.valueDatum);
    const headers = record.headers.map((header) => this.#header(header));
    if (!this.#topics.has(topic)) this.#topics.set(topic, this.#topics.size);

    const at = this.#records.extend(DESCRIPTOR_BYTES);
    const { view } = this.#records;
    view.setUint32(at + AT.topic, this.#topics.get(topic) ?? 0, true);
    view.setInt32(at + AT.partition, partition, true);
    view.setBigInt64(at + AT.timestamp, BigInt(timestamp), true);
    writeSlot(view, at + AT.key, key);
    writeSlot(view, at + AT.value, value);
    view.setUint32(at + AT.firstHeader, this.#headers.length, true);
    view.setUint32(at + AT.headerCount, headers.length, true);
    for (const header of headers) this.#headers.push(header);
  }

  /** @param {number} length */
  truncate(length) {
    this.#records.length = length * DESCRIPTOR_BYTES;
  }

  /** @returns {Batch} */
  finish() {
    const schemas = this.#sender.endBatch();
    const topics = [...this.#topics.keys()];
    return { schemas, topics, records: this.#records.finish(), headers: this.#headers, data: this.#data.finish() };
  }

  /** @param {Datum} datum */
  #slot(datum) {
    const start = this.#data.length;
    const encoding = datum.encode(this.#data);
    return { encoding, schema: this.#sender.schemaId(datum.schema), span: { start, len: this.#data.length - start } };
  }

  /** @param {Header} header */
  #header(header) {
    const start = this.#data.length;
    this.#data.append(toBytes(header.name));
    const name = { start, len: this.#data.length - start };
    const value = this.#slot(header.datum);
    return { name, value: { ...value, encoding: ENCODINGS[value.encoding] } };
  }
}

/**
 * @param {DataView} view
 * @param {number} at
 * @param {{ encoding: number, schema: number, span: Span }} slot
 */
function writeSlot(view, at, { encoding, schema, span }) {
  view.setUint16(at, encoding, true);
  view.setUint16(at + 2, schema, true);
  view.setUint32(at + 4, span.start, true);
  view.setUint32(at + 8, span.len, true);
}
