// The form that is generated from the plugins' definitions.

import { splitList } from './definitions.js';
import { h, patch } from './dom.js';
import { fieldId, formField } from './form-field.js';
import { MAIN, OTHER, layOut, stepClasses, unusedAlias } from './form-layout.js';
import { count, matches, plural, simpleName } from './format.js';
import { secretDetector } from './secrets.js';
import { followingEdits } from './step-edits.js';
import { button, empty, errorCallout, muted, searchBox } from './widgets.js';

/** @import {Draft} from './draft.js' */
/** @import {Chain, Section} from './form-layout.js' */
/** @import {Finding, Key, Plugin} from './types.js' */

/**
 * @param {Draft} draft
 * @param {Plugin[]} plugins
 */
export function configForm(draft, plugins) {
  const sections = h('div', { class: 'stack' });
  const searchField = searchBox('Search settings', (text) => {
    search = text.trim();
    render();
  });
  const initialConfig = { ...draft.config };
  const pinned = new Set(Object.keys(initialConfig));
  /** A missing value is not marked before its field was edited. */
  const edited = new Set();
  let search = '';

  /** @type {(findings: Finding[] | undefined, key: Key) => string[]} */
  const messages = (findings, { name }) =>
    findings?.filter(({ key }) => key === name).map(({ message }) => message) ?? [];

  /** @param {Key} key */
  const errorsOf = (key) =>
    draft.wasSubmitted || edited.has(key.name) || key.name in draft.config ? messages(draft.plan?.errors, key) : [];

  /**
   * @param {Key} key
   * @param {ReturnType<typeof secretDetector>} isSecret
   */
  const field = (key, isSecret) =>
    formField({
      key,
      value: draft.config[key.name] ?? '',
      errors: errorsOf(key),
      warnings: messages(draft.plan?.warnings, key),
      // The initial value decides, so that a field does not turn to dots while a URL is being typed.
      isMasked: !draft.showsSecrets && isSecret(key.name, initialConfig[key.name]),
      isMultiline: Boolean(initialConfig[key.name]?.includes('\n')),
      isFixed: key.name === 'name' && !draft.isNew,
      onEdit: (value, isFinished) => {
        edited.add(key.name);
        // Validation may log in, and a password must not go to a host whose name is half typed.
        const isUnsafe = !isFinished && (key.grant === 'host' || key.grant === 'url');
        const following = followingEdits(draft.config, key.name, value);
        for (const other of Object.keys(following)) pinned.delete(other);
        draft.edit({ ...following, [key.name]: value }, { validates: !isUnsafe });
      },
    });

  /**
   * Clears the search, opens the section that has the key, and moves the focus to its field.
   * @param {string} key
   */
  function focus(key) {
    search = '';
    searchField.value = '';
    render();
    const input = document.getElementById(fieldId(key));
    input?.closest('details')?.setAttribute('open', '');
    input?.focus();
  }

  /**
   * @param {string} label
   * @param {HTMLElement} input Its name must be `wanted`.
   * @param {(value: string) => void} add
   */
  function addForm(label, input, add) {
    /** @param {Event} event */
    function onsubmit(event) {
      event.preventDefault();
      const form = /** @type {HTMLFormElement} */ (event.target);
      const wanted = String(new FormData(form).get('wanted')).trim();
      form.reset();
      if (wanted) add(wanted);
    }
    return h('form', { class: 'actions', onsubmit }, input, h('button', {}, label));
  }

  /** @param {Chain} chain */
  function addStepForm(chain) {
    const noun = chain.slice(0, -1);
    const options = stepClasses(plugins, chain).map((name) => h('option', { value: name }, simpleName(name)));
    return addForm(
      `Add the ${noun}`,
      h('select', { name: 'wanted', 'aria-label': `New ${noun}` }, options),
      (className) => {
        const aliases = splitList(draft.config[chain]);
        const alias = unusedAlias(className, aliases);
        draft.edit({ [chain]: [...aliases, alias].join(','), [`${chain}.${alias}.type`]: className });
        focus(`${chain}.${alias}.type`);
      },
    );
  }

  /** @type {(chain: Chain, alias: string) => void} */
  function removeStep(chain, alias) {
    const keys = [...pinned, ...Object.keys(draft.config)].filter((key) => key.startsWith(`${chain}.${alias}.`));
    for (const key of keys) pinned.delete(key);
    const others = splitList(draft.config[chain]).filter((other) => other !== alias);
    draft.edit({ ...Object.fromEntries(keys.map((key) => [key, ''])), [chain]: others.join(',') });
    focus(chain);
  }

  const addKeyForm = () =>
    addForm(
      'Add the key',
      h('input', {
        name: 'wanted',
        'aria-label': 'New key',
        placeholder: 'producer.override.linger.ms',
        size: 34,
        spellcheck: 'false',
      }),
      (key) => {
        pinned.add(key);
        focus(key);
      },
    );

  /**
   * @param {Section} section
   * @param {ReturnType<typeof secretDetector>} isSecret
   */
  function sectionCard({ title, keys, chain, steps = [] }, isSecret) {
    /** @param {Key[]} some */
    const fields = (some) =>
      some.filter((key) => matches(search, key.name, key.documentation)).map((key) => field(key, isSecret));
    const own = fields(keys);
    const stepFields = steps
      .map(({ alias, keys }) => ({ alias, shown: fields(keys) }))
      .filter(({ shown }) => shown.length);
    if (search && !own.length && !stepFields.length) return null;
    const all = [...keys, ...steps.flatMap((step) => step.keys)];
    const set = all.filter((key) => key.name in draft.config).length;
    const errors = all.flatMap(errorsOf).length;
    return h(
      'details',
      // The data-key changes during a search, so that the section is built again and starts open.
      { class: 'card', 'data-key': `${title} ${Boolean(search)}`, open: Boolean(search) || title === MAIN || set > 0 },
      h(
        'summary',
        {},
        h('h2', {}, title),
        set > 0 && muted(`${count(set)} set`),
        errors > 0 && h('span', { class: 'error' }, plural(errors, 'error')),
      ),
      own,
      chain &&
        stepFields.map(({ alias, shown }) =>
          h(
            'fieldset',
            { 'data-key': alias },
            h('legend', {}, alias),
            shown,
            button('Remove', () => removeStep(chain, alias), { class: 'small', 'aria-label': `Remove ${alias}` }),
          ),
        ),
      chain && addStepForm(chain),
      title === OTHER && addKeyForm(),
    );
  }

  function render() {
    const isSecret = secretDetector(draft.keys);
    const shown = layOut({ config: draft.config, keys: draft.keys, plugins, pinned }).map((section) =>
      sectionCard(section, isSecret),
    );
    const failures = [...draft.keys.values()].filter((keys) => keys instanceof Error);
    patch(sections, failures.map(errorCallout), shown.some(Boolean) ? shown : empty('No setting matches.'));
  }

  render();
  return { element: h('div', { class: 'stack' }, searchField, sections), render, focus };
}
