// Writes Connect's types in MessagePack, as `wit/records.wit` defines them.

import { BadRecord } from './errors.js';
import { toBytes } from './text.js';
import { EXTENSION } from './unpack.js';
import { CalendarDate, Decimal, TimeOfDay, isObject, toNumberIfSafe, typeName } from './values.js';
/** @import { ByteBuffer } from "./buffer.js" */
/** @import { Schema } from "./schema.js" */
/** @import { Originals } from "./unpack.js" */
/** @import { Value } from "./values.js" */

const MAX_DEPTH = 100;
const MAX_DIGITS = 160_000;
/** @type {{ [type: string]: number | undefined }} */
const INTEGER_BITS = { int8: 8, int16: 16, int32: 32, int64: 64 };

/**
 * Throws BadRecord if the value does not fit. No message quotes the value.
 * @param {ByteBuffer} out
 * @param {Value} value
 * @param {Schema | null} schema
 * @param {Originals} [originals]
 */
export function pack(out, value, schema, originals, depth = 0) {
  if (depth > MAX_DEPTH) throw new BadRecord(`nested more than ${MAX_DEPTH} deep`);
  const nestedOriginals = originals instanceof Map ? originals : undefined;
  if (value === null || value === undefined) {
    writeMarker(out, 0xc0);
  } else if (!schema && originals && 'bytes' in originals && Object.is(originals.value, value)) {
    out.append(originals.bytes);
  } else if (typeof value !== 'object') {
    packScalar(out, value, schema);
  } else if (schema?.type === 'struct' && isObject(value)) {
    packStruct(out, value, schema, depth);
  } else if ((!schema || schema.items) && Array.isArray(value)) {
    writeContainerLength(out, 0x90, 0xdc, value.length);
    for (const [index, item] of value.entries())
      pack(out, item, schema && schema.items, nestedOriginals?.get(index), depth + 1);
  } else if ((!schema || schema.keys) && (value instanceof Map || isObject(value))) {
    const entries = value instanceof Map ? [...value] : Object.entries(value).filter(([, item]) => item !== undefined);
    writeContainerLength(out, 0x80, 0xde, entries.length);
    for (const [key, item] of entries) {
      pack(out, key, schema && schema.keys, undefined, depth + 1);
      pack(out, item, schema && schema.values, nestedOriginals?.get(key), depth + 1);
    }
  } else {
    packScalar(out, value, schema);
  }
}

/**
 * @param {ByteBuffer} out
 * @param {{ [name: string]: Value }} value
 * @param {Schema} schema
 * @param {number} depth
 */
function packStruct(out, value, schema, depth) {
  for (const name of Object.keys(value)) {
    if (!schema.fields.has(name) && value[name] !== undefined) {
      throw new BadRecord(`the schema has no field '${name}'. Add it with Schema.withField`);
    }
  }
  writeContainerLength(out, 0x90, 0xdc, schema.fields.size);
  for (const [name, field] of schema.fields) {
    const item = Object.hasOwn(value, name) ? value[name] : undefined;
    if (item === undefined && !field.isOptional && field.definition.default === undefined) {
      throw new BadRecord(`field '${name}' is missing. Set it, or remove it with Schema.withoutField`);
    }
    try {
      pack(out, item, field, undefined, depth + 1);
    } catch (error) {
      throw error instanceof BadRecord ? new BadRecord(`field '${name}': ${error.message}`) : error;
    }
  }
}

/**
 * @param {ByteBuffer} out
 * @param {Value} value
 * @param {Schema | null} schema
 */
function packScalar(out, value, schema) {
  const [type, content] = classify(value);
  const expected = schema ? (schema.logical ?? schema.type) : type;
  const bits = schema && INTEGER_BITS[schema.type];
  if (schema && bits && (type === 'int64' || type === expected)) {
    writeInteger(out, inRange(content, bits));
  } else if (schema && expected === 'Decimal' && (type === 'int64' || type === expected)) {
    writeWithLength(
      out,
      0xc4,
      unscaledBytes(type === 'int64' ? new Decimal(BigInt(content), 0) : content, schema.scale),
    );
  } else if ((expected === 'float' || expected === 'double') && (type === 'int64' || type === 'double')) {
    writeMarker(out, 0xcb);
    const start = out.extend(8);
    out.view.setFloat64(start, Number(content));
  } else if (type !== expected) {
    throw new BadRecord(`the schema says ${expected}, but the value is ${type}`);
  } else {
    packByType(out, type, content);
  }
}

/**
 * Returns the type that a value has without a schema, and the content to write for it.
 * @param {Value} value
 * @returns {[string, Value]}
 */
function classify(value) {
  if (typeof value === 'string' || typeof value === 'boolean') return [typeof value, value];
  if (typeof value === 'bigint') return ['int64', value];
  if (typeof value === 'number') return [Number.isSafeInteger(value) ? 'int64' : 'double', value];
  if (value instanceof Uint8Array) return ['bytes', value];
  if (value instanceof Decimal) return ['Decimal', value];
  if (value instanceof CalendarDate) return ['Date', value.days];
  if (value instanceof TimeOfDay) return ['Time', value.ms];
  if (value instanceof Date) return ['Timestamp', value.getTime()];
  return [typeName(value), value];
}

/**
 * @param {ByteBuffer} out
 * @param {string} type
 * @param {Value} content
 */
function packByType(out, type, content) {
  switch (type) {
    case 'boolean':
      return writeMarker(out, content ? 0xc3 : 0xc2);
    case 'string':
      return writeWithLength(out, 0xd9, toBytes(content));
    case 'bytes':
      return writeWithLength(out, 0xc4, content);
    case 'int64':
      return writeInteger(out, inRange(content, 64));
    case 'Date':
    case 'Time':
      writeMarker(out, 0xd6, EXTENSION[type], 1);
      return writeBigEndian(out, inRange(content, 32), 4);
    case 'Timestamp':
      writeMarker(out, 0xd7, EXTENSION[type], 1);
      return writeBigEndian(out, inRange(content, 64), 8);
    case 'Decimal': {
      const unscaled = unscaledBytes(content, content.scale);
      writeMarker(out, 0xc9, 4 + unscaled.length, 4);
      writeMarker(out, EXTENSION[type], inRange(content.scale, 32), 4);
      return out.append(unscaled);
    }
    default:
      throw new BadRecord(`Connect has no type for ${type}`);
  }
}

/**
 * @param {number | bigint} number
 * @param {number} bits
 */
function inRange(number, bits) {
  const fits =
    typeof number === 'bigint'
      ? BigInt.asIntN(bits, number) === number
      : Number.isSafeInteger(number) && number >= -(2 ** (bits - 1)) && number < 2 ** (bits - 1);
  if (!fits) throw new BadRecord(`the number is out of range for int${bits}`);
  return typeof number === 'bigint' ? toNumberIfSafe(number) : number;
}

/**
 * @param {Decimal} decimal
 * @param {number} scale
 */
function unscaledBytes(decimal, scale) {
  const shift = scale - decimal.scale;
  if (Math.abs(shift) > MAX_DIGITS) throw new BadRecord(`the decimal does not fit the scale ${scale}`);
  const factor = 10n ** BigInt(Math.abs(shift));
  if (shift < 0 && decimal.unscaled % factor !== 0n) {
    throw new BadRecord(`the decimal has more places than the schema's scale of ${scale}. Round it first`);
  }
  const number = shift < 0 ? decimal.unscaled / factor : decimal.unscaled * factor;
  const length = ((number < 0n ? ~number : number).toString(2).length >> 3) + 1;
  const hex = BigInt.asUintN(8 * length, number)
    .toString(16)
    .padStart(2 * length, '0');
  return Uint8Array.from({ length }, (_, index) => parseInt(hex.slice(2 * index, 2 * index + 2), 16));
}

/**
 * @param {ByteBuffer} out
 * @param {number | bigint} number
 */
function writeInteger(out, number) {
  if (number >= -32 && number < 128) writeMarker(out, Number(number));
  else if (number >= -(2 ** 31) && number < 2 ** 31) writeMarker(out, 0xd2, number, 4);
  else writeMarker(out, 0xd3, number, 8);
}

/**
 * @param {ByteBuffer} out
 * @param {number} marker of the form with a length of one byte
 * @param {Uint8Array} bytes
 */
function writeWithLength(out, marker, bytes) {
  if (bytes.length < 256) writeMarker(out, marker, bytes.length, 1);
  else writeMarker(out, marker + 2, bytes.length, 4);
  out.append(bytes);
}

/**
 * @param {ByteBuffer} out
 * @param {number} fixed the marker that holds the length
 * @param {number} marker of the form with a length of two bytes
 * @param {number} length
 */
function writeContainerLength(out, fixed, marker, length) {
  if (length < 16) writeMarker(out, fixed + length);
  else writeMarker(out, marker + 1, length, 4);
}

/**
 * Writes the marker byte, and then a number of `size` bytes.
 * @param {ByteBuffer} out
 * @param {number} marker
 * @param {number | bigint} number
 */
function writeMarker(out, marker, number = 0, size = 0) {
  writeBigEndian(out, marker, 1);
  if (size > 0) writeBigEndian(out, number, size);
}

/**
 * @param {ByteBuffer} out
 * @param {number | bigint} number
 * @param {number} size 1, 4 or 8
 */
function writeBigEndian(out, number, size) {
  const start = out.extend(size);
  if (size === 1) out.bytes[start] = Number(number);
  else if (size === 4) out.view.setInt32(start, Number(number));
  else out.view.setBigInt64(start, BigInt(number));
}
