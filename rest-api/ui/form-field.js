// One key of a config, as a labelled control.

import { h, inputOf } from './dom.js';
import { tag } from './widgets.js';

/** @import {Props} from './dom.js' */
/** @import {Key} from './types.js' */

const GRANT_TAGS = { host: 'grants a host', url: 'grants a host', read: 'grants reading', write: 'grants writing' };

/** @param {Key} key */
function choicesOf(key) {
  if (key.type === 'BOOLEAN') return ['true', 'false'];
  // A list may hold several of its choices, so it is typed as text.
  return key.type === 'LIST' ? [] : (key.choices ?? []);
}

/** @param {string} key */
export const fieldId = (key) => `field-${encodeURIComponent(key)}`;

/**
 * @typedef {object} Field
 * @property {Key} key
 * @property {string} value
 * @property {string[]} errors
 * @property {string[]} warnings
 * @property {boolean} isMasked
 * @property {boolean} isMultiline
 * @property {boolean} isFixed
 * @property {(value: string, isFinished: boolean) => void} onEdit
 */

/**
 * @param {Field} field
 * @param {Props} props
 */
function control({ key, value, isMasked, isMultiline, isFixed }, props) {
  const choices = choicesOf(key);
  if (choices.length && !isFixed) {
    const unset = h(
      'option',
      { value: '', 'data-key': '' },
      key.default_value ? `Default: ${key.default_value}` : 'Not set',
    );
    // The value may be none of the choices: an alias, a placeholder, or a mistake.
    const options = [...new Set([...choices, value])].filter(Boolean);
    return h(
      'select',
      { ...props, class: !value && 'unset' },
      unset,
      options.map((option) => h('option', { value: option, 'data-key': option, selected: option === value }, option)),
    );
  }
  const text = {
    ...props,
    placeholder: key.default_value,
    readonly: isFixed,
    spellcheck: 'false',
    autocapitalize: 'off',
  };
  // An input would drop the line ends of a certificate or a query.
  if (isMultiline) return h('textarea', { ...text, rows: 5, class: isMasked && 'masked' }, value);
  return h('input', {
    ...text,
    value,
    type: isMasked ? 'password' : 'text',
    autocomplete: isMasked ? 'new-password' : 'off',
  });
}

/** @param {Field} field */
export function formField(field) {
  const { key, errors, warnings, onEdit } = field;
  const id = fieldId(key.name);
  const input = control(field, {
    id,
    'aria-required': key.required && 'true',
    'aria-invalid': errors.length > 0 && 'true',
    'aria-describedby': `help-${id}`,
    oninput: (event) => onEdit(inputOf(event).value, false),
    onchange: (event) => onEdit(inputOf(event).value, true),
  });
  const help = h(
    'div',
    { id: `help-${id}` },
    errors.map((message) => h('p', { class: 'error' }, message)),
    warnings.map((message) => h('p', { class: 'warning' }, message)),
    h('small', {}, key.documentation),
  );
  return h(
    'div',
    { class: 'field', 'data-key': key.name },
    h(
      'div',
      {},
      h('label', { for: id }, key.name),
      key.required && tag('required'),
      key.grant && tag(GRANT_TAGS[key.grant]),
    ),
    h('div', {}, input, help),
  );
}
