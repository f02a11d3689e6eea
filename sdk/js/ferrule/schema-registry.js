// The Schema Registry of a converter. The worker applies the operator's keys, logs in, and caches the answers.
//
// Ask once for each schema in a batch, and keep no answer for longer. BadRecord says that the registry lacks or refuses
// the schema.

import * as host from 'ferrule:plugin/schema-registry@0.1.0';

import { BadRecord, Fatal, Retriable } from './errors.js';
/** @import { ErrorKind } from "./errors.js" */

/** @typedef {Omit<host.RegisteredSchema, "id"> & { id: number }} RegisteredSchema */

/**
 * Returns the schema to write a value under, given the value's own.
 * @param {string} topic
 * @param {string | null} recordName Two of the subject name strategies need it.
 * @param {string} format The registry's name for the schema's type, such as `JSON`.
 * @param {string} text
 */
export function writerSchema(topic, recordName, format, text) {
  return call(() => host.writerSchema(topic, recordName ?? undefined, format, text));
}

/** @param {number} id */
export function byId(id) {
  return call(() => host.byId(BigInt(id)));
}

/**
 * Returns the schema to give a value that was written under this id, with its version.
 * @param {string} topic
 * @param {string | null} recordName
 * @param {number} id
 */
export function readerSchema(topic, recordName, id) {
  return call(() => host.readerSchema(topic, recordName ?? undefined, BigInt(id)));
}

/**
 * @param {() => host.RegisteredSchema} ask
 * @returns {RegisteredSchema}
 */
function call(ask) {
  try {
    const schema = ask();
    return { ...schema, id: Number(schema.id) };
  } catch (error) {
    const { payload } = /** @type {{ payload?: { kind: ErrorKind, message: string } }} */ (error);
    if (!payload) throw error;
    if (payload.kind === 'bad-record') throw new BadRecord(payload.message);
    throw payload.kind === 'retriable' ? new Retriable(payload.message) : new Fatal(payload.message);
  }
}
