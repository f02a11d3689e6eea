// Hides words in every text of a record's value.

import { Transform, component, isObject } from '#ferrule';
/** @import { Config, Key, Record, Value } from "#ferrule" */

class Redact extends Transform {
  static className = '{{class}}';
  static version = '0.1.0';
  /** @type {Key[]} */
  static keys = [{ name: 'words', type: 'list', documentation: 'The words to hide.', default: 'secret' }];

  /** @param {Config} config */
  constructor(config) {
    super();
    /** @type {string[]} */
    this.words = config.words.filter(Boolean);
  }

  /**
   * Return no record to drop it, or several to split it. Throwing BadRecord rejects it.
   * @param {Record} record
   */
  apply(record) {
    return [record.with({ value: this.redact(record.value) })];
  }

  /**
   * @param {Value} value
   * @returns {Value}
   */
  redact(value) {
    if (typeof value === 'string') return this.words.reduce((text, word) => text.replaceAll(word, '***'), value);
    if (Array.isArray(value)) return value.map((item) => this.redact(item));
    if (value instanceof Map) return new Map([...value].map(([key, item]) => [key, this.redact(item)]));
    if (!isObject(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, this.redact(item)]));
  }
}

export const { plugin, source, signals, transactions, sink, transform } = component(Redact);
