// Connect's schemas.

import { BadRecord } from './errors.js';
import { toJson } from './json.js';

/** @typedef {"boolean" | "int8" | "int16" | "int32" | "int64" | "float" | "double" | "string" | "bytes"} Scalar */
/** @typedef {{ type: string, [member: string]: any }} Definition */

const PREFIX = 'org.apache.kafka.connect.data.';
const LOGICAL = /** @type {const} */ (['Decimal', 'Date', 'Time', 'Timestamp']);
const MAX_CACHED = 64;

/** A schema is immutable, so create each one once and reuse it. */
export class Schema {
  /** @type {string | undefined} */
  #json;
  /** @type {Map<string, Schema>} */
  #derived = new Map();

  /** @param {Definition} definition as Kafka's JsonConverter writes it, such as `{ type: "string", optional: true }` */
  constructor(definition) {
    /** @type {Readonly<Definition>} */
    this.definition = Object.freeze({ ...definition, field: undefined });
    this.type = definition.type;
    /** @type {string | undefined} */
    this.name = definition.name;
    this.isOptional = definition.optional === true;
    this.logical = LOGICAL.find((logical) => this.name === PREFIX + logical);
    this.scale = this.logical === 'Decimal' ? Number(definition.parameters.scale) : 0;
    /** @type {Definition[]} */
    const fields = definition.fields ?? [];
    /** @type {ReadonlyMap<string, Schema>} */
    this.fields = new Map(fields.map((field) => [field.field, new Schema(field)]));
    /** @type {Schema | null} */
    this.items = definition.items ? new Schema(definition.items) : null;
    /** @type {Schema | null} */
    this.keys = definition.keys ? new Schema(definition.keys) : null;
    /** @type {Schema | null} */
    this.values = definition.values ? new Schema(definition.values) : null;
  }

  /** @param {Scalar} type */
  static of(type) {
    return new Schema({ type });
  }

  /** @param {{ [name: string]: Schema }} fields */
  static struct(fields) {
    return new Schema({ type: 'struct', fields: fieldList(Object.entries(fields)) });
  }

  /** @param {Schema} items */
  static array(items) {
    return new Schema({ type: 'array', items: items.definition });
  }

  /**
   * @param {Schema} keys
   * @param {Schema} values
   */
  static map(keys, values) {
    return new Schema({ type: 'map', keys: keys.definition, values: values.definition });
  }

  /** @param {number} scale */
  static decimal(scale) {
    return new Schema({ type: 'bytes', name: `${PREFIX}Decimal`, version: 1, parameters: { scale: `${scale}` } });
  }

  static date() {
    return new Schema({ type: 'int32', name: `${PREFIX}Date`, version: 1 });
  }

  static time() {
    return new Schema({ type: 'int32', name: `${PREFIX}Time`, version: 1 });
  }

  static timestamp() {
    return new Schema({ type: 'int64', name: `${PREFIX}Timestamp`, version: 1 });
  }

  optional() {
    return new Schema({ ...this.definition, optional: true });
  }

  /** @param {string} name */
  named(name) {
    return new Schema({ ...this.definition, name });
  }

  /**
   * Returns this struct with a field added or replaced. The result is cached, so each record may call this.
   * @param {string} name
   * @param {Schema} schema
   */
  withField(name, schema) {
    return this.#derive(`${schema.json}${name}`, (fields) => fields.set(name, schema));
  }

  /** @param {string} name */
  withoutField(name) {
    return this.#derive(`-${name}`, (fields) => fields.delete(name));
  }

  /**
   * @param {string} key
   * @param {(fields: Map<string, Schema>) => unknown} change
   */
  #derive(key, change) {
    if (this.type !== 'struct') throw new BadRecord(`only a struct has fields, and the schema says ${this.type}`);
    let derived = this.#derived.get(key);
    if (!derived) {
      const fields = new Map(this.fields);
      change(fields);
      derived = new Schema({ ...this.definition, fields: fieldList([...fields]) });
      if (this.#derived.size >= MAX_CACHED) this.#derived.clear();
      this.#derived.set(key, derived);
    }
    return derived;
  }

  get json() {
    this.#json ??= toJson(this.definition);
    return this.#json;
  }
}

/** @param {[string, Schema][]} fields */
function fieldList(fields) {
  return fields.map(([field, schema]) => ({ ...schema.definition, field }));
}
