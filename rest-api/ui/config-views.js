// Configs, their changes and their grants, as several pages show them.

import { h } from './dom.js';
import { compareNaturally, count, shorten, simpleName } from './format.js';
import { code, empty, muted, table } from './widgets.js';

/** @import {Change, Config, Grant} from './types.js' */

const MAX_CHANGES = 200;
const MAX_VALUE = 2000;

export const GRANT_VERBS = { host: 'Connect to', url: 'Connect to', read: 'Read', write: 'Write', console: 'Use' };

/** @param {Config} config */
export const configTable = (config) =>
  table(
    Object.keys(config).sort(compareNaturally),
    (key) => key,
    [
      { title: 'Key', cell: (key) => code(key) },
      { title: 'Value', class: 'half', cell: (key) => code(config[key]) },
    ],
    10_000,
  );

/** @param {Change[]} changes */
export function changeList(changes) {
  /** @param {string} value */
  const shown = (value) => shorten(value, MAX_VALUE) || '""';
  /** @param {Change} change */
  const item = ({ key, from, to }) =>
    h(
      'li',
      {},
      code(key),
      ' ',
      from !== null && h('del', {}, shown(from)),
      from !== null && to !== null && ' → ',
      to !== null && h('ins', {}, shown(to)),
    );
  return h(
    'ul',
    { class: 'changes' },
    changes.slice(0, MAX_CHANGES).map(item),
    changes.length > MAX_CHANGES && h('li', { class: 'muted' }, `and ${count(changes.length - MAX_CHANGES)} more`),
  );
}

/** @param {Grant[]} grants */
export function grantList(grants) {
  if (!grants.length) return empty('No network and no files.');
  /** @param {Grant} grant */
  const item = ({ plugin, kind, target }) =>
    h(
      'li',
      {},
      `${GRANT_VERBS[kind]} `,
      target === null ? 'standard input and output' : code(target),
      ' ',
      muted(`(${simpleName(plugin)})`),
    );
  return h('ul', { class: 'grants' }, grants.map(item));
}
