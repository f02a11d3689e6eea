// The class name, version and config keys that every plugin has.
/* eslint no-unused-vars: ["error", { "argsIgnorePattern": "^_" }] -- a base class only names its parameters */

import { Fatal } from './errors.js';
/** @import { Config, Key, Problem } from "./config.js" */

/**
 * Something on a server that outlasts its connector. Two connectors that share it must report equal values.
 * @typedef {{ kind: string, name: string, server: string }} Leftover
 */

export class Plugin {
  /** What operators write as `connector.class`, as a transform's `type`, or as `value.converter`. */
  static className = '';
  static version = '';
  /** @type {readonly Key[]} */
  static keys = [];

  /**
   * Makes the checks that the keys' rules cannot. It has the config's grants, so it may try to connect.
   * @param {Config} _config
   * @returns {Problem[]}
   */
  static validate(_config) {
    return [];
  }

  /**
   * Lists what the operator should know before a connector runs. The config has passed `validate`.
   * @param {Config} _config
   * @returns {Problem[]}
   */
  static warnings(_config) {
    return [];
  }

  /**
   * Lists what the connector has created on a server that is useless without it. It must change nothing.
   * @param {Config} _config
   * @returns {Leftover[]}
   */
  static leftovers(_config) {
    return [];
  }

  /**
   * Removes the leftovers after the connector was deleted. One that is already gone is not an error.
   * @param {Config} _config
   * @param {Leftover[]} _leftovers
   * @returns {void}
   */
  static removeLeftovers(_config, _leftovers) {
    throw new Fatal('this connector cannot remove what it has left');
  }
}

/**
 * Refuses a promise. Nothing would wait for it, so a sink's offsets would be committed before its writes.
 * @template T
 * @param {T} result
 */
export function synchronous(result) {
  if (result instanceof Promise) {
    throw new Fatal("a plugin's methods must not be async. The SDK's calls wait by themselves");
  }
  return result;
}
