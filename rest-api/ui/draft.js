// A config that is being edited, with what the worker says about it.

import { send } from './api.js';
import { keyFinder, pluginsIn } from './definitions.js';

/** @import {KeysByPrefix} from './definitions.js' */
/** @import {Config, ConfigPlan} from './types.js' */

/** Validation may connect to a database, so it waits for a pause in the typing. */
const TYPING_PAUSE_MS = 500;
/** This is sent until the user gives a name, so that the rest can be validated. */
const NO_NAME = 'unnamed connector';

/** @param {Config} config */
const fingerprint = (config) => JSON.stringify(Object.entries(config).sort());

/**
 * Like Connect, the worker reports a value that cannot be parsed a second time, as null. This drops that error.
 * @param {ConfigPlan} plan
 * @returns {ConfigPlan}
 */
function withoutNullErrors(plan) {
  const errors = plan.errors.filter(
    ({ key, message }, index) => !message.startsWith('Invalid value null ') || plan.errors[index - 1]?.key !== key,
  );
  return { ...plan, errors };
}

/**
 * @param {ConfigPlan} plan
 * @returns {ConfigPlan}
 */
function withUnknownKeys(plan) {
  const unknown = plan.unknown_keys.map((key) => ({
    key,
    message: 'Neither the worker nor the plugin knows this key.',
  }));
  return { ...plan, warnings: [...plan.warnings, ...unknown] };
}

/** @param {string | undefined} name */
function nameProblem(name) {
  if (!name) return 'The connector needs a name.';
  if (name !== name.trim()) return 'The name must not begin or end with a space.';
  return name === '.' || name === '..' ? 'A URL cannot address a connector of this name.' : null;
}

export class Draft {
  /** @type {KeysByPrefix} */
  keys = new Map();
  /** @type {ConfigPlan | null} The last answer. It is about an older config while `status` is not `checked`. */
  plan = null;
  /** @type {Error | null} Why there is no plan. */
  failure = null;
  /** @type {'unchecked' | 'checking' | 'checked'} */
  status = 'unchecked';
  wasSubmitted = false;
  showsSecrets = false;
  onChange = () => {};

  #saved;
  #findKeys = keyFinder();
  #validation = new AbortController();

  /**
   * @param {Config} config
   * @param {boolean} isNew
   * @param {AbortSignal} signal Ends its requests.
   */
  constructor(config, isNew, signal) {
    this.config = config;
    this.isNew = isNew;
    this.#saved = fingerprint(config);
    signal.addEventListener('abort', () => this.#validation.abort());
  }

  get isChanged() {
    return fingerprint(this.config) !== this.#saved;
  }

  /** @param {Config} config */
  #pluginsOf = (config) => JSON.stringify(pluginsIn(config));

  async loadKeys() {
    const wanted = this.#pluginsOf(this.config);
    const keys = await this.#findKeys(this.config);
    if (wanted !== this.#pluginsOf(this.config)) return;
    this.keys = keys;
    this.onChange();
  }

  /**
   * @param {Config} values An empty one removes its key.
   * @param {{validates?: boolean}} [options]
   */
  edit(values, { validates = true } = {}) {
    const before = this.config;
    const config = Object.fromEntries(
      Object.entries({ ...before, ...values }).filter(([key, value]) => value || !(key in values)),
    );
    // Leaving a field reports its value once more.
    if (this.status !== 'unchecked' && fingerprint(config) === fingerprint(before)) return;
    this.replace(config, { validates });
    if (this.#pluginsOf(before) !== this.#pluginsOf(config)) this.loadKeys();
  }

  /**
   * @param {Config} config
   * @param {{validates?: boolean}} [options]
   */
  replace(config, { validates = true } = {}) {
    this.config = config;
    const signal = this.#cancelValidation(validates ? 'checking' : 'unchecked');
    if (!validates) return;
    setTimeout(() => {
      if (!signal.aborted) this.validate();
    }, TYPING_PAUSE_MS);
  }

  /** @param {Error} failure Why the text that was typed is not a config. */
  reject(failure) {
    this.plan = null;
    this.failure = failure;
    this.#cancelValidation('checked');
  }

  /** Returns the plan, or null if there is none or the config has changed meanwhile. */
  async validate() {
    const signal = this.#cancelValidation('checking');
    const name = nameProblem(this.config.name) ? NO_NAME : this.config.name;
    /** @type {ConfigPlan | Error} */
    const answer = await send('POST', 'ferrule/v1/plan', { name, config: { ...this.config, name } }, { signal }).catch(
      (error) => error,
    );
    if (signal.aborted) return null;
    this.plan = answer instanceof Error ? null : this.#withNameChecked(withUnknownKeys(withoutNullErrors(answer)));
    this.failure = answer instanceof Error ? answer : null;
    this.status = 'checked';
    this.onChange();
    return this.plan;
  }

  /**
   * Adds an error if the name will not do, or is taken. The worker would plan to update the connector that has it.
   * @param {ConfigPlan} plan
   * @returns {ConfigPlan}
   */
  #withNameChecked(plan) {
    const isTaken = this.isNew && plan.action !== 'create';
    const message = nameProblem(this.config.name) ?? (isTaken && 'A connector of this name exists.');
    return message ? { ...plan, errors: [{ key: 'name', message }, ...plan.errors] } : plan;
  }

  /**
   * Cancels the validation that is under way, and returns the signal for the next one.
   * @param {Draft['status']} status
   */
  #cancelValidation(status) {
    this.#validation.abort();
    this.#validation = new AbortController();
    this.status = status;
    this.onChange();
    return this.#validation.signal;
  }
}
