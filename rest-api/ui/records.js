// Lists the records of a topic or the dead letters. Each is a line that the user can expand.

import { h } from './dom.js';
import { count, shorten, simpleName } from './format.js';
import { digits, isObject, parseExact } from './json.js';
import { code, muted, timestamp } from './widgets.js';

/** @import {Child} from './dom.js' */
/** @import {Bytes, Failure, Origin, TopicRecord} from './types.js' */

/** @typedef {'auto' | 'text' | 'hex'} Format */

const MAX_LINE = 200;
const MAX_SHOWN = 100_000;
const MAX_HEADERS = 100;

/** @param {Origin} origin */
export const describeOrigin = ({ topic, partition, offset }) =>
  topic === null || offset === null
    ? 'a record from the source'
    : `${topic}, partition ${partition}, offset ${digits(offset)}`;

/** @param {Failure} fault */
export const describeFailure = (fault) =>
  fault.stage.toLowerCase().replaceAll('_', ' ') + (fault.class ? ` (${simpleName(fault.class)})` : '');

/**
 * Returns undefined unless the text is a JSON object or array that is small enough to format.
 * @param {string} text
 * @returns {unknown}
 */
function asJson(text) {
  try {
    return text.length <= MAX_SHOWN && /^\s*[[{]/.test(text) ? parseExact(text) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Indents JSON without parsing it, so that each member stays as the record has it, even one that is repeated.
 * @param {string} json
 */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(depth)}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === '{' || token === '[') {
      depth++;
      return token + newLine();
    }
    if (token === '}' || token === ']') {
      depth--;
      return newLine() + token;
    }
    if (token === ',') return `,${newLine()}`;
    return token === ':' ? ': ' : token.trim();
  });
}

/** @param {NonNullable<Bytes>} bytes */
function toHex(bytes) {
  const octets =
    typeof bytes === 'string'
      ? new TextEncoder().encode(bytes.slice(0, MAX_SHOWN))
      : Uint8Array.from(atob(bytes.base64.slice(0, 2 * MAX_SHOWN)), (character) => character.charCodeAt(0));
  return Array.from(octets, (octet) => octet.toString(16).padStart(2, '0')).join(' ');
}

/**
 * Bytes that are valid UTF-8 may still be binary, such as a number's. Control characters give those away.
 * @param {NonNullable<Bytes>} bytes
 * @param {Format} format
 * @returns {bytes is string}
 */
function isShownAsText(bytes, format) {
  return typeof bytes === 'string' && (format === 'text' || (format === 'auto' && !/[^\P{Cc}\t\n\r]/u.test(bytes)));
}

/**
 * Returns a key or value as one line. It leaves out the schema, which is long and the same in every record.
 * @type {(bytes: Bytes, format: Format) => Child}
 */
function inBrief(bytes, format) {
  if (bytes === null) return muted('null');
  if (!isShownAsText(bytes, format)) return [muted('hex '), shorten(toHex(bytes), MAX_LINE)];
  const json = asJson(bytes);
  const hasEnvelope = isObject(json) && 'schema' in json && 'payload' in json;
  return shorten(hasEnvelope ? JSON.stringify(json.payload) : bytes, MAX_LINE);
}

/** @type {(bytes: Bytes, format: Format) => Child} */
function inFull(bytes, format) {
  if (bytes === null) return muted('null');
  if (!isShownAsText(bytes, format)) return [muted('In hex'), h('pre', {}, shorten(toHex(bytes), MAX_SHOWN))];
  const text = asJson(bytes) ? indented(bytes) : bytes;
  return [
    h('pre', {}, shorten(text, MAX_SHOWN)),
    text.length > MAX_SHOWN && muted(`These are the first ${count(MAX_SHOWN)} of ${count(text.length)} characters.`),
  ];
}

/** @type {(bytes: Bytes, format: Format) => Child} */
function headerValue(bytes, format) {
  if (bytes === null) return muted('null');
  return isShownAsText(bytes, format) ? shorten(bytes, MAX_SHOWN) : [muted('hex '), shorten(toHex(bytes), MAX_SHOWN)];
}

/** @type {(record: TopicRecord, format: Format) => Node} */
function contents({ key, value, headers }, format) {
  const lines = headers
    .slice(0, MAX_HEADERS)
    .map((header) => h('div', {}, code([`${header.key}: `, headerValue(header.value, format)])));
  return h(
    'dl',
    {},
    [h('dt', {}, 'Key'), h('dd', {}, inFull(key, format)), h('dt', {}, 'Value'), h('dd', {}, inFull(value, format))],
    headers.length > 0 && [h('dt', {}, `Headers (${count(headers.length)})`), h('dd', {}, lines)],
  );
}

/**
 * @template {TopicRecord} Shown
 * @param {Shown[]} records
 * @param {object} [options]
 * @param {(record: Shown) => Child} [options.note] Its result is shown under a record's line.
 * @param {Format} [options.format]
 */
export function recordList(records, { note, format = 'auto' } = {}) {
  /** @param {Shown} record */
  function entry(record) {
    const cells = [
      record.partition,
      digits(record.offset),
      timestamp(record.timestamp),
      inBrief(record.key, format),
      inBrief(record.value, format),
    ];
    const summary = h(
      'summary',
      {},
      cells.map((cell) => h('span', {}, cell)),
      note && h('span', { class: 'note' }, note(record)),
    );
    // The contents are built when they are first expanded, since a page of records may hold megabytes.
    const ontoggle = () => {
      if (details.childElementCount === 1) details.append(contents(record, format));
    };
    const details = h('details', { ontoggle }, summary);
    return details;
  }
  const titles = ['Partition', 'Offset', 'Time', 'Key', 'Value'].map((title) => h('span', {}, title));
  return h('div', { class: 'records' }, h('div', { class: 'titles' }, titles), records.map(entry));
}
