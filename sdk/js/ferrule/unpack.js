// Reads Connect's types from MessagePack, as `wit/records.wit` defines them.
//
// JavaScript's MessagePack libraries do not tell 1.0 from 1, which would change the type of a value with no schema.

import { toText } from './text.js';
import { CalendarDate, Decimal, TimeOfDay, toNumberIfSafe } from './values.js';
/** @import { Schema } from "./schema.js" */
/** @import { Value } from "./values.js" */

/**
 * Without a schema, a JavaScript number loses its Connect type, as 1.0 and an int8 do. So the original bytes of such
 * numbers are kept, and written again if the number is unchanged. A container has them under its keys or indexes.
 * @typedef {{ value: Value, bytes: Uint8Array } | Map<Value, Originals>} Originals
 */

export const EXTENSION = { int8: 1, int16: 2, int32: 3, Decimal: 4, Date: 5, Time: 6, Timestamp: 7 };

/**
 * The worker has checked that `bytes` fit the schema.
 * @param {Uint8Array} bytes
 * @param {Schema | null} schema
 */
export function unpack(bytes, schema) {
  const reader = new Reader(bytes);
  return { value: reader.read(schema), originals: reader.originals };
}

/**
 * @param {Uint8Array} bytes
 * @param {Schema | null} schema
 */
export function readBytes(bytes, schema) {
  return schema?.logical === 'Decimal' ? new Decimal(bigIntFromBytes(bytes), schema.scale) : bytes.slice();
}

class Reader {
  position = 0;
  /** @type {Originals | undefined} These belong to the value that was read last. */
  originals;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /**
   * @param {Schema | null} schema
   * @returns {Value}
   */
  read(schema) {
    const start = this.position++;
    const marker = this.bytes[start];
    this.originals = undefined;
    if (marker < 0x80) return integer(marker, schema);
    if (marker < 0x90) return this.map(marker - 0x80, schema);
    if (marker < 0xa0) return this.array(marker - 0x90, schema);
    if (marker < 0xc0) return toText(this.take(marker - 0xa0));
    if (marker === 0xc0) return null;
    if (marker < 0xc4) return marker === 0xc3;
    if (marker < 0xc7) return readBytes(this.take(this.unsigned(1 << (marker - 0xc4))), schema);
    if (marker < 0xca) return this.extension(this.unsigned(1 << (marker - 0xc7)), start);
    if (marker < 0xcc) return this.float(marker === 0xca, schema, start);
    if (marker < 0xcf) return integer(this.unsigned(1 << (marker - 0xcc)), schema);
    if (marker === 0xcf || marker === 0xd3) return integer(toNumberIfSafe(this.view.getBigInt64(this.skip(8))), schema);
    if (marker < 0xd3) return integer(this.signed(1 << (marker - 0xd0)), schema);
    if (marker < 0xd9) return this.extension(1 << (marker - 0xd4), start);
    if (marker < 0xdc) return toText(this.take(this.unsigned(1 << (marker - 0xd9))));
    if (marker < 0xde) return this.array(this.unsigned(2 << (marker - 0xdc)), schema);
    if (marker < 0xe0) return this.map(this.unsigned(2 << (marker - 0xde)), schema);
    return integer(marker - 0x100, schema);
  }

  /**
   * @param {number} length
   * @param {Schema | null} schema
   */
  array(length, schema) {
    if (schema?.type === 'struct') {
      const entries = [];
      for (const [name, field] of schema.fields) entries.push([name, this.read(field)]);
      return Object.fromEntries(entries);
    }
    const items = [];
    let originals;
    for (let index = 0; index < length; index++) {
      items.push(this.read(schema && schema.items));
      if (this.originals) {
        originals ??= new Map();
        originals.set(index, this.originals);
      }
    }
    this.originals = originals;
    return items;
  }

  /**
   * @param {number} length
   * @param {Schema | null} schema
   */
  map(length, schema) {
    /** @type {[Value, Value][]} */
    const entries = [];
    let originals;
    while (entries.length < length) {
      const key = this.read(schema && schema.keys);
      entries.push([key, this.read(schema && schema.values)]);
      if (this.originals) {
        originals ??= new Map();
        originals.set(key, this.originals);
      }
    }
    this.originals = originals;
    const hasTextKeys =
      (!schema || schema.keys?.type === 'string') && entries.every(([key]) => typeof key === 'string');
    return hasTextKeys ? Object.fromEntries(entries) : new Map(entries);
  }

  /**
   * @param {boolean} isSingle
   * @param {Schema | null} schema
   * @param {number} start
   */
  float(isSingle, schema, start) {
    const value = isSingle ? this.view.getFloat32(this.skip(4)) : this.view.getFloat64(this.skip(8));
    return !schema && (isSingle || Number.isSafeInteger(value)) ? this.keepOriginal(value, start) : value;
  }

  /**
   * @param {number} length
   * @param {number} start
   */
  extension(length, start) {
    switch (this.unsigned(1)) {
      case EXTENSION.Decimal: {
        const scale = this.signed(4);
        return new Decimal(bigIntFromBytes(this.take(length - 4)), scale);
      }
      case EXTENSION.Date:
        return new CalendarDate(this.signed(4));
      case EXTENSION.Time:
        return new TimeOfDay(this.signed(4));
      case EXTENSION.Timestamp: {
        const value = timestamp(this.view.getBigInt64(this.skip(8)));
        return value instanceof Date ? value : this.keepOriginal(value, start);
      }
      default:
        return this.keepOriginal(this.signed(length), start);
    }
  }

  /**
   * @param {number | bigint} value
   * @param {number} start
   */
  keepOriginal(value, start) {
    this.originals = { value, bytes: this.bytes.subarray(start, this.position) };
    return value;
  }

  /**
   * Advances, and returns the position before.
   * @param {number} size
   */
  skip(size) {
    const start = this.position;
    this.position += size;
    return start;
  }

  /** @param {number} size */
  take(size) {
    const start = this.skip(size);
    return this.bytes.subarray(start, start + size);
  }

  /** @param {number} size at most 4 */
  unsigned(size) {
    let number = 0;
    while (size-- > 0) number = number * 256 + this.bytes[this.position++];
    return number;
  }

  /** @param {number} size at most 4 */
  signed(size) {
    const unusedBits = 32 - 8 * size;
    return (this.unsigned(size) << unusedBits) >> unusedBits;
  }
}

/**
 * @param {number | bigint} number
 * @param {Schema | null} schema
 */
function integer(number, schema) {
  if (schema?.logical === 'Date') return new CalendarDate(Number(number));
  if (schema?.logical === 'Time') return new TimeOfDay(Number(number));
  if (schema?.logical === 'Timestamp') return timestamp(number);
  return schema?.type === 'int64' ? BigInt(number) : number;
}

/**
 * A timestamp that Date cannot hold stays a number.
 * @param {number | bigint} ms
 */
function timestamp(ms) {
  const date = new Date(Number(ms));
  return Number.isNaN(date.getTime()) ? BigInt(ms) : date;
}

/** @param {Uint8Array} bytes big-endian two's complement */
function bigIntFromBytes(bytes) {
  const hex = Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join('');
  return BigInt.asIntN(8 * bytes.length, BigInt(`0x0${hex}`));
}
