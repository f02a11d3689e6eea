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
  const passwords = new Set(
    allKeys(keys)
      .filter((key) => key.type === 'PASSWORD')
      .map((key) => key.name),
  );
  return (key, value = '') => {
    const isPlaceholder = /^\$\{[^}]+\}$/.test(value);
    const hasLogin = value.includes('://') && /@|password=/i.test(value);
    return (
      !isPlaceholder && (hasLogin || passwords.has(key) || /password|jaas|secret|token|user\.info|\.key$/i.test(key))
    );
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
