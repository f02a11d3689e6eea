// The small parts that pages are made of.

import { h, inputOf } from './dom.js';
import { NOTHING, count, localTime, messageOf } from './format.js';
import { dismissFailures, notify } from './notices.js';

/** @import {Child, Props} from './dom.js' */

/** @param {(string | number)[]} segments */
export const href = (...segments) => `#/${segments.map(encodeURIComponent).join('/')}`;

/**
 * The button ignores clicks while `action` runs, and reports its failure. Disabling it would lose the focus.
 * @param {string} label
 * @param {() => unknown} action
 * @param {Props} [props]
 */
export function button(label, action, props = {}) {
  /** @param {Event} event */
  async function onclick(event) {
    const element = /** @type {HTMLElement} */ (event.currentTarget);
    if (element.ariaBusy || element.ariaDisabled) return;
    element.ariaBusy = 'true';
    dismissFailures();
    try {
      await action();
    } catch (error) {
      notify(messageOf(error), 'bad');
    } finally {
      element.ariaBusy = null;
    }
  }
  return h('button', { type: 'button', 'data-key': label, onclick, ...props }, label);
}

/**
 * Returns props that disable a button without taking the focus from it.
 * @param {unknown} isEnabled
 */
export const enabledIf = (isEnabled) => ({ 'aria-disabled': !isEnabled && 'true' });

/**
 * @param {string} label
 * @param {(text: string) => void} onSearch
 */
export const searchBox = (label, onSearch) =>
  h('input', {
    type: 'search',
    'aria-label': label,
    'aria-keyshortcuts': '/',
    placeholder: label,
    oninput: (event) => onSearch(inputOf(event).value),
  });

/**
 * @param {string} label
 * @param {(isChecked: boolean) => unknown} onChange
 */
export const checkbox = (label, onChange) =>
  h(
    'label',
    { class: 'check' },
    h('input', { type: 'checkbox', onchange: (event) => onChange(inputOf(event).checked) }),
    label,
  );

/**
 * @param {Child} title
 * @param {Child[]} beside
 */
export const pageHeading = (title, ...beside) => h('div', { class: 'heading' }, h('h1', {}, title), beside);

/**
 * @param {string} title
 * @param {Child} body
 * @param {Child[]} beside
 */
export const card = (title, body, ...beside) =>
  h(
    'section',
    { class: 'card', 'data-key': title, 'aria-label': title },
    h('header', {}, h('h2', {}, title), beside),
    body,
  );

/** @param {Child[]} text */
export const empty = (...text) => h('p', { class: 'empty' }, text);

/** @param {Child[]} text */
export const muted = (...text) => h('span', { class: 'muted' }, text);

/** @param {Child} text */
export const code = (text) => h('code', {}, text);

/** @param {string} text */
export const tag = (text) => h('span', { class: 'tag' }, text);

/** @param {unknown} error */
export const errorCallout = (error) => h('p', { class: 'callout failed', role: 'alert' }, messageOf(error));

/** @param {import('./health.js').Health} health */
export const healthBadge = (health) =>
  h('span', { class: `badge ${health}` }, health[0].toUpperCase() + health.slice(1));

/** @param {number | null} time */
export const timestamp = (time) =>
  time === null ? NOTHING : h('time', { title: new Date(time).toJSON() }, localTime(time));

/** @param {[string, Child][]} pairs */
export const definitionList = (pairs) =>
  h(
    'dl',
    { class: 'facts' },
    pairs.map(([name, value]) => h('div', {}, h('dt', {}, name), h('dd', {}, value))),
  );

/**
 * @template Row
 * @typedef {{title: string, cell: (row: Row) => Child, class?: string}} Column
 */

/**
 * @template Row
 * @param {readonly Row[]} rows
 * @param {(row: Row) => string | number} keyOf
 * @param {(Column<Row> | false)[]} wanted
 * @param {number} [limit]
 */
export function table(rows, keyOf, wanted, limit = 500) {
  const columns = wanted.filter((column) => column !== false);
  const head = columns.map((column) => h('th', { scope: 'col', class: column.class }, column.title));
  const body = rows.slice(0, limit).map((row) =>
    h(
      'tr',
      { 'data-key': keyOf(row) },
      columns.map((column) => h('td', { class: column.class }, column.cell(row))),
    ),
  );
  return h(
    'div',
    { class: 'scroll' },
    h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, body)),
    rows.length > limit && empty(`These are the first ${count(limit)} of ${count(rows.length)}.`),
  );
}

/**
 * @param {Child[]} items
 * @param {number} [limit]
 */
export const inlineList = (items, limit = 50) =>
  h(
    'ul',
    { class: 'inline' },
    items.slice(0, limit).map((item) => h('li', {}, item)),
    items.length > limit && h('li', { class: 'muted' }, `and ${count(items.length - limit)} more`),
  );
