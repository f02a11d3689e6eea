// JSON, with no digit lost.

import { BadRecord } from './errors.js';
import { CalendarDate, Decimal, TimeOfDay, isObject, typeName } from './values.js';
/** @import { Value } from "./values.js" */

/**
 * Works like JSON.parse, but an integer that a number cannot hold is a bigint.
 * @param {string} text
 * @returns {Value}
 */
export function parseJson(text) {
  /** @type {(key: string, value: Value, context?: { source: string }) => Value} */
  const revive = (_key, value, context) => {
    const source = typeof value === 'number' && !Number.isSafeInteger(value) && context?.source;
    return source && /^-?\d+$/.test(source) ? BigInt(source) : value;
  };
  return JSON.parse(text, revive);
}

/**
 * Bytes are base64, dates and times ISO 8601, and a Map is an array of pairs.
 * @param {Value} value
 * @returns {string}
 */
export function toJson(value) {
  if (value === null || value === undefined) return 'null';
  if (typeof value === 'number' && !Number.isFinite(value)) throw new BadRecord('JSON has no form for NaN or infinity');
  if (['string', 'number', 'boolean'].includes(typeof value) || value instanceof Date) return JSON.stringify(value);
  if (typeof value === 'bigint' || value instanceof Decimal) return `${value}`;
  if (value instanceof CalendarDate || value instanceof TimeOfDay) return `"${value}"`;
  if (value instanceof Uint8Array) return `"${btoa(Array.from(value, (byte) => String.fromCharCode(byte)).join(''))}"`;
  if (Array.isArray(value) || value instanceof Map) return `[${[...value].map(toJson).join(',')}]`;
  if (!isObject(value)) throw new BadRecord(`JSON has no form for ${typeName(value)}`);
  const members = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${members.map(([name, item]) => `${JSON.stringify(name)}:${toJson(item)}`).join(',')}}`;
}
