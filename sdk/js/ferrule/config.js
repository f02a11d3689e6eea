// The keys that a plugin takes, and what each of them grants.

import { BadConfig } from './errors.js';
import { toNumberIfSafe } from './values.js';

/**
 * The worker checks the type, and one of `nonEmpty`, `between` and `oneOf`, before it asks the plugin.
 * @typedef {object} Key
 * @property {string} name
 * @property {keyof typeof PARSERS} type
 * @property {string} documentation
 * @property {boolean} [required]
 * @property {string | number | bigint | boolean} [default]
 * @property {boolean} [nonEmpty]
 * @property {[number | bigint, number | bigint]} [between] Both bounds are included.
 * @property {string[]} [oneOf]
 * @property {"read-path" | "write-path" | "host" | "url"} [grant] What the operator's value lets the plugin reach.
 * @property {string} [portKey] For a host that is not written as `host:port`.
 * @property {{ [scheme: string]: number }} [defaultPorts] For a URL whose scheme is not http or https.
 * @property {"high" | "medium" | "low"} [importance]
 * @property {string} [group]
 */

/** @typedef {{ [key: string]: string }} Settings Keys and values as they were written. */
/** @typedef {{ [key: string]: any }} Config Each defined key as its type, or null. Other settings are text. */
/** @typedef {{ key: string, message: string }} Problem */

/** @satisfies {{ [type: string]: (text: string) => unknown }} */
const PARSERS = {
  boolean: (text) => (/^(true|false)$/i.test(text) ? text.toLowerCase() === 'true' : undefined),
  string: String,
  class: String,
  password: String,
  short: parseInteger,
  int: parseInteger,
  long: parseInteger,
  double: (text) => (Number.isNaN(Number(text)) ? undefined : Number(text)),
  list: (text) => (text ? text.split(',').map((item) => item.trim()) : []),
};

/** @param {string} text */
function parseInteger(text) {
  return /^[+-]?\d+$/.test(text) ? toNumberIfSafe(BigInt(text)) : undefined;
}

/**
 * @param {readonly Key[]} keys
 * @param {[string, string][]} written
 * @returns {Config}
 */
export function readConfig(keys, written) {
  const settings = new Map(written);
  const typed = keys.map((key) => {
    const text = settings.get(key.name) ?? key.default?.toString();
    if (text === undefined && key.required) throw new BadConfig(`'${key.name}' must be set`);
    const value = text === undefined ? null : PARSERS[key.type](text.trim());
    if (value === undefined) throw new BadConfig(`'${key.name}' must be of type ${key.type}`);
    return [key.name, value];
  });
  return Object.fromEntries([...written, ...typed]);
}

/**
 * Converts a key to the record that the contract defines.
 * @param {Key} key
 */
export function describeKey(key) {
  if (!Object.hasOwn(PARSERS, key.type)) {
    throw new TypeError(`key '${key.name}' needs one of these types: ${Object.keys(PARSERS).join(', ')}`);
  }
  return {
    name: key.name,
    keyType: key.type,
    required: key.required ?? false,
    defaultValue: key.default?.toString(),
    rule: describeRule(key),
    grant: describeGrant(key),
    importance: key.importance ?? (key.required ? 'high' : 'medium'),
    documentation: key.documentation ?? '',
    group: key.group,
    orderInGroup: -1,
    width: 'none',
    displayName: key.name,
    dependents: [],
  };
}

/** @param {Key} key */
function describeRule({ name, nonEmpty, between, oneOf }) {
  if ([nonEmpty, between, oneOf].filter(Boolean).length > 1) {
    throw new TypeError(`key '${name}' may have only one of nonEmpty, between and oneOf`);
  }
  if (between) return { tag: 'range', val: between.map(BigInt) };
  if (oneOf) return { tag: 'one-of', val: oneOf };
  return { tag: nonEmpty ? 'non-empty' : 'anything' };
}

/** @param {Key} key */
function describeGrant({ name, grant, portKey = '', defaultPorts = {} }) {
  if (grant === 'host') return { tag: grant, val: portKey };
  if (grant === 'url') return { tag: grant, val: Object.entries(defaultPorts) };
  if (!grant || grant === 'read-path' || grant === 'write-path') return { tag: grant ?? 'nothing' };
  throw new TypeError(`key '${name}' may grant read-path, write-path, host or url`);
}
