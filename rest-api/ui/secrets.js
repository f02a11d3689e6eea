// An admin is sent passwords, and the console keeps them off the screen until asked.

import { allKeys } from './definitions.js';

/** @import {KeysByPrefix} from './definitions.js' */
/** @import {Config} from './types.js' */

export const HIDDEN = '[hidden]';

/**
 * Returns a test for secret settings, with the rules that the worker applies for read-only users.
 * @param {KeysByPrefix} keys
 * @returns {(key: string, value?: string) => boolean}
 */
export function secretDetector(keys) {
  const types = new Map(allKeys(keys).map((key) => [key.name, key.type]));
  return (key, value = '') => {
    const isPlaceholder = /^\$\{[^}]+\}$/.test(value);
    const isUrl = value.includes(':/') || /^\s*jdbc:/i.test(value);
    const hasLogin = isUrl && /@|(key|token|secret|password|pwd|sig|auth|credential)[^?&;:=]*=/i.test(value);
    // A name such as dimension.key only looks like that of a secret.
    const looksSecret =
      key.endsWith('.key') && types.has(key) ? false : /password|jaas|secret|token|user\.info|\.key$/i.test(key);
    return !isPlaceholder && (hasLogin || looksSecret || types.get(key) === 'PASSWORD');
  };
}

/**
 * @param {Config} config
 * @param {KeysByPrefix} keys
 * @returns {Config}
 */
export function hideSecrets(config, keys) {
  const isSecret = secretDetector(keys);
  return Object.fromEntries(
    Object.entries(config).map(([key, value]) => [key, value && isSecret(key, value) ? HIDDEN : value]),
  );
}
