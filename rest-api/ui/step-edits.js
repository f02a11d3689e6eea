// Keeps the settings of a transform or a predicate in step with its alias and its type.

import { CHAINS, splitList } from './definitions.js';

/** @import {Config} from './types.js' */

/** These keys of a step mean the same whatever its type is. */
const COMMON = ['type', 'predicate', 'negate'];

/** @type {(config: Config, prefix: string) => string[]} */
const keysUnder = (config, prefix) => Object.keys(config).filter((key) => key.startsWith(prefix));

/**
 * Moves the settings of the one alias that has left the list to the one that has none.
 * @type {(config: Config, chain: string, list: string) => Config}
 */
function afterListEdit(config, chain, list) {
  const listed = splitList(list);
  const typed = keysUnder(config, `${chain}.`)
    .filter((key) => key.endsWith('.type'))
    .map((key) => key.slice(chain.length + 1, -'.type'.length));
  // A step's own settings may end in `.type` too.
  const aliases = typed.filter((alias) => !typed.some((other) => alias.startsWith(`${other}.`)));
  const gone = aliases.filter((alias) => !listed.includes(alias));
  const added = listed.filter((alias) => !aliases.includes(alias));
  if (gone.length !== 1 || added.length !== 1) return {};
  const from = `${chain}.${gone[0]}.`;
  /** @type {Config} */
  const changes = {};
  for (const key of keysUnder(config, from)) changes[key] = '';
  for (const key of keysUnder(config, from)) changes[`${chain}.${added[0]}.${key.slice(from.length)}`] = config[key];
  for (const key of chain === 'predicates' ? keysUnder(config, 'transforms.') : []) {
    if (key.endsWith('.predicate') && config[key] === gone[0]) changes[key] = added[0];
  }
  return changes;
}

/**
 * Drops the old type's settings, unless the new one differs only in whether it works on the key or the value.
 * @type {(config: Config, prefix: string, type: string) => Config}
 */
function afterTypeEdit(config, prefix, type) {
  if (type.split('$')[0] === config[`${prefix}type`]?.split('$')[0]) return {};
  const own = keysUnder(config, prefix).filter((key) => !COMMON.includes(key.slice(prefix.length)));
  return Object.fromEntries(own.map((key) => [key, '']));
}

/**
 * Returns the other values that must change when a key gets this value. An empty one removes its key.
 * @type {(config: Config, key: string, value: string) => Config}
 */
export function followingEdits(config, key, value) {
  for (const chain of CHAINS) {
    if (key === chain) return afterListEdit(config, chain, value);
    const alias = splitList(config[chain]).find((alias) => key === `${chain}.${alias}.type`);
    if (alias) return afterTypeEdit(config, `${chain}.${alias}.`, value);
  }
  return {};
}
