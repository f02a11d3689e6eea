// Writes text after a prefix that names the format, and refuses to read what lacks it.

import { BadRecord, Converter, Schema, component } from '#ferrule';
/** @import { Config, Key, Record } from "#ferrule" */

const TEXT = Schema.of('string');

class Prefixed extends Converter {
  static className = '{{class}}';
  static version = '0.1.0';
  /** @type {Key[]} */
  static keys = [{ name: 'prefix', type: 'string', documentation: 'What each message starts with.', default: 'v1:' }];

  /** @param {Config} config */
  constructor(config) {
    super();
    /** @type {string} */
    this.prefix = config.prefix;
  }

  /**
   * A key also comes as the record's value. Throwing BadRecord rejects the record.
   * @param {Record} record
   */
  write({ value }) {
    if (value === null) return null;
    if (typeof value !== 'string') throw new BadRecord('this converter takes only text');
    return this.prefix + value;
  }

  /** @param {Record} record */
  read({ value }) {
    if (!(value instanceof Uint8Array)) return { value: null };
    const message = decode(value);
    if (!message.startsWith(this.prefix)) throw new BadRecord('the prefix is missing');
    return { value: message.slice(this.prefix.length), schema: TEXT };
  }
}

/** @param {Uint8Array} bytes */
function decode(bytes) {
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    throw new BadRecord('the text is not UTF-8');
  }
}

export const { plugin, source, signals, transactions, sink, transform } = component(Prefixed);
