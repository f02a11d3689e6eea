// The plugins' config definitions.

import { get, path } from './api.js';

/** @import {Config, Definition, Key, Plugin} from './types.js' */

export const CLASS = 'connector.class';
export const CHAINS = /** @type {const} */ (['transforms', 'predicates']);
export const CONVERTERS = ['key.converter', 'value.converter', 'header.converter'];

/** @returns {Promise<Plugin[]>} */
export const listPlugins = () => get('connector-plugins?connectorsOnly=false');

/** @param {{type: string}} plugin */
export const isConnector = ({ type }) => type === 'source' || type === 'sink';

/**
 * Whether it runs in the sandbox, and is not one of the worker's own converters, transforms and predicates.
 * @param {{class: string, type: string}} plugin
 */
export const isSandboxed = (plugin) =>
  isConnector(plugin) ||
  (plugin.type === 'transformation' && !plugin.class.startsWith('org.apache.kafka.connect.transforms.'));

/**
 * The first call for a bundled plugin compiles it, which takes seconds.
 * @param {{class: string, type: string, version?: string}} plugin
 * @returns {Promise<Pick<Definition, 'keys'> & Partial<Definition>>}
 */
export async function loadDefinition(plugin) {
  const query = plugin.version ? path`?version=${plugin.version}` : '';
  if (isSandboxed(plugin)) return get(path`ferrule/v1/plugins/${plugin.class}` + query);
  return { keys: await get(path`connector-plugins/${plugin.class}/config` + query) };
}

/** @param {string | undefined} text */
export function splitList(text) {
  const items = (text ?? '').split(',').map((item) => item.trim());
  return [...new Set(items.filter(Boolean))];
}

/**
 * Returns the plugins that a config names, each with the prefix of its keys.
 * @param {Config} config
 */
export function pluginsIn(config) {
  /** @type {(prefix: string, classKey: string, type: string) => {prefix: string, class: string, type: string, version?: string}} */
  const named = (prefix, classKey, type) => ({
    prefix,
    type,
    class: config[classKey]?.trim(),
    version: config[`${prefix || 'connector.'}plugin.version`],
  });
  return [
    // Sources and sinks are described by the same route.
    named('', CLASS, 'source'),
    ...CONVERTERS.map((key) => named(`${key}.`, key, 'converter')),
    ...CHAINS.flatMap((chain) =>
      splitList(config[chain]).map((alias) =>
        named(`${chain}.${alias}.`, `${chain}.${alias}.type`, chain === 'transforms' ? 'transformation' : 'predicate'),
      ),
    ),
  ].filter((plugin) => plugin.class);
}

/** @typedef {Map<string, Key[] | Error>} KeysByPrefix Keys have their full names. */

/** Returns a function that finds the keys of a config's plugins, and asks the worker once for each plugin. */
export function keyFinder() {
  /** @type {Map<string, Promise<Key[] | Error>>} */
  const asked = new Map();

  /** @param {ReturnType<typeof pluginsIn>[number]} plugin */
  async function keysOf(plugin) {
    const id = `${plugin.class} ${plugin.version}`;
    const request =
      asked.get(id) ??
      loadDefinition(plugin).then(
        ({ keys }) => keys,
        (error) => error,
      );
    asked.set(id, request);
    const keys = await request;
    if (keys instanceof Error) {
      // The next call asks again.
      asked.delete(id);
      return keys;
    }
    return keys.map((/** @type {Key} */ key) => ({ ...key, name: plugin.prefix + key.name }));
  }

  /** @type {(config: Config) => Promise<KeysByPrefix>} */
  return async (config) =>
    new Map(
      await Promise.all(
        pluginsIn(config).map(async (plugin) => /** @type {const} */ ([plugin.prefix, await keysOf(plugin)])),
      ),
    );
}

/** @param {KeysByPrefix} found */
export const allKeys = (found) => [...found.values()].flatMap((keys) => (keys instanceof Error ? [] : keys));
