// One plugin: what it can be granted, what its connectors are granted, and its keys.

import { get, path } from './api.js';
import { GRANT_VERBS, grantList } from './config-views.js';
import { isConnector, isSandboxed, listPlugins, loadDefinition } from './definitions.js';
import { h, patch } from './dom.js';
import { count, simpleName } from './format.js';
import { firstUpdate, live } from './live.js';
import { isAdmin } from './session.js';
import { card, code, empty, errorCallout, href, muted, pageHeading, table, tag } from './widgets.js';

/** @import {Key} from './types.js' */

const MAX_CONNECTORS = 20;
const GRANTED = { host: 'the host in', url: 'the host of the URL in', read: 'the path in', write: 'the path in' };

/**
 * A config may give a class in full, its last part, or that without "Connector".
 * @param {string} name
 * @param {string} className
 */
const isNameOf = (name, className) => name === className || [name, `${name}Connector`].includes(simpleName(className));

/** @param {Key[]} keys */
function possibleGrants(keys) {
  const items = keys.map(
    ({ name, grant }) => grant && h('li', {}, `${GRANT_VERBS[grant]} ${GRANTED[grant]} `, code(name)),
  );
  return [
    items.some(Boolean) ? h('ul', { class: 'grants' }, items) : empty('Its keys ask for no network and no files.'),
    h('footer', {}, 'It gets only what a config writes under these keys and under sandbox.*.'),
  ];
}

/** @param {Key[]} keys */
const keyTable = (keys) =>
  table(keys, (key) => key.name, [
    { title: 'Key', cell: (key) => [code(key.name), ' ', key.required && tag('required')] },
    { title: 'Type', class: 'narrow', cell: (key) => key.type.toLowerCase() },
    { title: 'Default', cell: (key) => code(key.default_value) },
    {
      title: 'Meaning',
      class: 'half',
      cell: (key) => [
        key.documentation,
        Boolean(key.choices?.length) && h('small', {}, `One of ${key.choices?.join(', ')}`),
      ],
    },
  ]);

/**
 * @param {string} className
 * @param {AbortSignal} signal
 */
async function actualGrants(className, signal) {
  await firstUpdate(signal);
  const names = [...live.connectors.values()]
    .filter((connector) => isNameOf(connector.class, className))
    .map(({ name }) => name);
  if (!names.length) return empty('No connector uses it.');
  /** @param {string} name */
  const grantsOf = async (name) =>
    grantList((await get(path`ferrule/v1/connectors/${name}/grants`, { signal })).grants);
  const rows = await Promise.all(
    names.slice(0, MAX_CONNECTORS).map(async (name) => ({ name, grants: await grantsOf(name).catch(errorCallout) })),
  );
  return [
    table(rows, (row) => row.name, [
      {
        title: 'Connector',
        class: 'name',
        cell: ({ name }) => h('a', { href: href('connectors', name, 'config') }, name),
      },
      { title: 'Grants', cell: (row) => row.grants },
    ]),
    names.length > MAX_CONNECTORS && empty(`${count(names.length - MAX_CONNECTORS)} more use it.`),
  ];
}

/** @type {import('./router.js').Page} */
export async function pluginPage({ root, signal }, name, version) {
  const listed = (await listPlugins()).find((plugin) => isNameOf(name, plugin.class));
  if (!listed) throw new Error(`This worker has no plugin ${name}.`);
  patch(
    root,
    pageHeading(simpleName(listed.class)),
    empty('Loading the plugin. The first time, this takes some seconds.'),
  );
  const { keys, file, version: loaded = listed.version } = await loadDefinition({ ...listed, version });
  const own = keys.filter((key) => key.own !== false);
  const create =
    isAdmin() &&
    isConnector(listed) &&
    h(
      'div',
      { class: 'actions' },
      h('a', { class: 'button primary', href: href('new', listed.class) }, 'New connector'),
    );
  root.replaceChildren(
    h(
      'div',
      {},
      pageHeading(simpleName(listed.class), create),
      h('p', {}, muted([listed.type, listed.class, loaded, file ?? 'bundled'].join(' · '))),
    ),
    h(
      'div',
      { class: 'columns' },
      isSandboxed(listed) && card('What it can be granted', possibleGrants(own)),
      isConnector(listed) && card('What its connectors are granted', await actualGrants(listed.class, signal)),
    ),
    card('Keys', own.length ? keyTable(own) : empty('It has no keys.')),
  );
}
