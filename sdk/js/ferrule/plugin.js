// What every source, sink and transform says about itself.
/* eslint no-unused-vars: ["error", { "argsIgnorePattern": "^_" }] -- a base class only names its parameters */

import { Fatal } from './errors.js';
/** @import { Config, Key, Problem } from "./config.js" */

export class Plugin {
  /** What operators write as `connector.class`, or as a transform's `type`. */
  static className = '';
  static version = '';
  /** @type {readonly Key[]} */
  static keys = [];

  /**
   * Finds what the keys' rules cannot. It runs with the config's grants, so it may try a connection.
   * @param {Config} _config
   * @returns {Problem[]}
   */
  static validate(_config) {
    return [];
  }
}

/**
 * Nothing would wait for a promise, and a sink's offsets would be committed all the same.
 * @template T
 * @param {T} result
 */
export function synchronous(result) {
  if (result instanceof Promise) {
    throw new Fatal("a plugin's methods must not be async. The SDK's calls wait by themselves");
  }
  return result;
}
