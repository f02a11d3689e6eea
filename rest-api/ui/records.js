// Lists the records of a topic or the dead letters. Each is a line that the user can expand.

import { h } from './dom.js';
import { count, shorten, simpleName } from './format.js';
import { digits, isObject, parseExact, pretty } from './json.js';
import { code, muted, timestamp } from './widgets.js';

/** @import {Child} from './dom.js' */
/** @import {Bytes, Failure, Origin, TopicRecord} from './types.js' */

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
 * Returns a key or value as one line. It leaves out the schema, which is long and the same in every record.
 * @param {Bytes} bytes
 */
function inBrief(bytes) {
  if (bytes === null) return muted('null');
  if (typeof bytes !== 'string') return [muted('base64 '), shorten(bytes.base64, MAX_LINE)];
  const json = asJson(bytes);
  const hasEnvelope = isObject(json) && 'schema' in json && 'payload' in json;
  return shorten(hasEnvelope ? JSON.stringify(json.payload) : bytes, MAX_LINE);
}

/** @param {Bytes} bytes */
function inFull(bytes) {
  if (bytes === null) return muted('null');
  const plain = typeof bytes === 'string' ? bytes : bytes.base64;
  const json = typeof bytes === 'string' ? asJson(bytes) : undefined;
  const text = json ? pretty(json) : plain;
  return [
    typeof bytes !== 'string' && muted('Not UTF-8, so shown in base64'),
    h('pre', {}, shorten(text, MAX_SHOWN)),
    text.length > MAX_SHOWN && muted(`These are the first ${count(MAX_SHOWN)} of ${count(text.length)} characters.`),
  ];
}

/** @param {TopicRecord} record */
function contents({ key, value, headers }) {
  const lines = headers
    .slice(0, MAX_HEADERS)
    .map((header) => h('div', {}, code([`${header.key}: `, inBrief(header.value)])));
  return h(
    'dl',
    {},
    [h('dt', {}, 'Key'), h('dd', {}, inFull(key)), h('dt', {}, 'Value'), h('dd', {}, inFull(value))],
    headers.length > 0 && [h('dt', {}, `Headers (${count(headers.length)})`), h('dd', {}, lines)],
  );
}

/**
 * @template {TopicRecord} Shown
 * @param {Shown[]} records
 * @param {(record: Shown) => Child} [note] Its result is shown under a record's line.
 */
export function recordList(records, note) {
  /** @param {Shown} record */
  function entry(record) {
    const cells = [
      record.partition,
      digits(record.offset),
      timestamp(record.timestamp),
      inBrief(record.key),
      inBrief(record.value),
    ];
    const summary = h(
      'summary',
      {},
      cells.map((cell) => h('span', {}, cell)),
      note && h('span', { class: 'note' }, note(record)),
    );
    // The contents are built when they are first expanded, since a page of records may hold megabytes.
    const ontoggle = () => {
      if (details.childElementCount === 1) details.append(contents(record));
    };
    const details = h('details', { ontoggle }, summary);
    return details;
  }
  const titles = ['Partition', 'Offset', 'Time', 'Key', 'Value'].map((title) => h('span', {}, title));
  return h('div', { class: 'records' }, h('div', { class: 'titles' }, titles), records.map(entry));
}
