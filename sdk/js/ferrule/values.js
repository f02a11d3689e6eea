// The values for which JavaScript has no type of its own.

import { BadRecord } from './errors.js';

/**
 * null, boolean, number, bigint, string, Uint8Array, Decimal, CalendarDate, TimeOfDay, Date, an array, a plain
 * object (a struct, or a map whose keys are text) or a Map.
 * @typedef {any} Value
 */

/** `unscaled` divided by ten to the power of `scale`, exactly. */
export class Decimal {
  /**
   * @param {bigint} unscaled
   * @param {number} scale
   */
  constructor(unscaled, scale) {
    this.unscaled = unscaled;
    this.scale = scale;
  }

  /** @param {string} text such as `-12.50` or `1e-3` */
  static parse(text) {
    const parts = /^([+-]?\d+)(?:\.(\d*))?(?:e([+-]?\d{1,9}))?$/i.exec(text);
    if (!parts) throw new BadRecord('the text is not a decimal number');
    const [, whole, fraction = '', exponent = '0'] = parts;
    return new Decimal(BigInt(whole + fraction), fraction.length - Number(exponent));
  }

  toString() {
    if (this.scale === 0) return `${this.unscaled}`;
    if (this.scale < 0 || this.scale > 1000) return `${this.unscaled}e${-this.scale}`;
    const sign = this.unscaled < 0n ? '-' : '';
    const digits = `${sign ? -this.unscaled : this.unscaled}`.padStart(this.scale + 1, '0');
    return `${sign}${digits.slice(0, -this.scale)}.${digits.slice(-this.scale)}`;
  }
}

const DAY_MS = 86_400_000;

/** Connect's Date. */
export class CalendarDate {
  /** @param {number} days since 1970 */
  constructor(days) {
    this.days = days;
  }

  /** Returns ISO 8601, or the number of days if Date cannot hold the year. */
  toString() {
    return new Date(this.days * DAY_MS).toJSON()?.split('T')[0] ?? `${this.days}`;
  }
}

/** Connect's Time. */
export class TimeOfDay {
  /** @param {number} ms since midnight */
  constructor(ms) {
    this.ms = ms;
  }

  /** Returns ISO 8601, or the number of milliseconds if it lies outside a day. */
  toString() {
    return this.ms >= 0 && this.ms < DAY_MS ? new Date(this.ms).toISOString().slice(11, -1) : `${this.ms}`;
  }
}

/**
 * Says whether the value is a plain object, which is how a struct is held.
 * @param {Value} value
 * @returns {value is { [name: string]: Value }}
 */
export function isObject(value) {
  return typeof value === 'object' && value !== null && [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

/**
 * Returns a number if one can hold the integer exactly, and otherwise the bigint.
 * @param {bigint} integer
 */
export function toNumberIfSafe(integer) {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
}

/**
 * Error messages name the type of a value, and never quote it.
 * @param {Value} value
 * @returns {string}
 */
export function typeName(value) {
  return typeof value === 'object' ? (value?.constructor?.name ?? 'Object') : typeof value;
}
