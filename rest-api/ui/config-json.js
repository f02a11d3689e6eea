// A config as the JSON that people paste.

import { messageOf } from './format.js';
import { isObject, parseExact } from './json.js';
import { HIDDEN } from './secrets.js';

/** @import {Config} from './types.js' */

/** @param {string} text */
function parse(text) {
  try {
    return parseExact(text);
  } catch (error) {
    throw new Error(`This is not JSON: ${messageOf(error)}`, { cause: error });
  }
}

/**
 * Reads either a flat config or `{name, config}`.
 * @param {string} text
 * @param {Config} realValues These replace the values that the text shows as hidden.
 * @returns {Config}
 */
export function readConfig(text, realValues) {
  const json = parse(text);
  if (!isObject(json)) throw new Error('A config is a JSON object.');
  let flat = json;
  if (isObject(json.config)) {
    const { name = json.config.name, initial_state: state = 'RUNNING' } = json;
    if (name !== (json.config.name ?? name)) throw new Error('The name differs from the one inside the config.');
    // Dropping it would start a connector that was meant to wait.
    if (state !== 'RUNNING') throw new Error('The console cannot set initial_state. Remove it, or use the REST API.');
    // A connector's own description has `tasks` and `type`, and may be pasted as it is.
    const beside = Object.keys(json).find((key) => !['name', 'config', 'initial_state', 'tasks', 'type'].includes(key));
    if (beside) throw new Error(`${beside} stands beside the config, where it has no effect. Move it inside.`);
    flat = { name, ...json.config };
  }
  const entries = Object.entries(flat).filter(([, value]) => value !== null && value !== undefined);
  return Object.fromEntries(entries.map(([key, value]) => [key, readValue(key, value, realValues)]));
}

/** @type {(key: string, value: unknown, realValues: Config) => string} */
function readValue(key, value, realValues) {
  if (isObject(value) || Array.isArray(value)) {
    throw new Error(`The value of ${key} must be a string, a number or a boolean.`);
  }
  if (value !== HIDDEN) return typeof value === 'string' ? value : JSON.stringify(value);
  if (Object.hasOwn(realValues, key)) return realValues[key];
  throw new Error(`The value of ${key} is ${HIDDEN}. Put the real one in its place.`);
}
