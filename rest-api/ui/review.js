// What saving a draft would do.

import { changeList, grantList } from './config-views.js';
import { h } from './dom.js';
import { plural } from './format.js';
import { button, code, errorCallout } from './widgets.js';

/** @import {Draft} from './draft.js' */
/** @import {Finding} from './types.js' */

const MAX_FINDINGS = 50;

/**
 * @param {Finding[]} findings
 * @param {'error' | 'warning'} kind
 * @param {((key: string) => void) | null} [goToKey]
 */
export function findingList(findings, kind, goToKey) {
  /** @param {string} key */
  const label = (key) => (goToKey ? button(key, () => goToKey(key), { class: 'link' }) : code(key));
  const items = findings
    .slice(0, MAX_FINDINGS)
    .map(({ key, message }) => h('li', { 'data-key': key }, key && [label(key), ' '], message));
  return (
    findings.length > 0 && h('ul', { class: `findings ${kind}`, 'data-key': kind, 'aria-label': `${kind}s` }, items)
  );
}

/** @param {Draft} draft */
export function validationBadge({ status, plan, failure }) {
  if (status === 'checking') return h('span', { class: 'badge starting' }, 'Checking');
  if (failure) return h('span', { class: 'badge failed' }, 'Not checked');
  if (status === 'unchecked' || !plan) return h('span', { class: 'badge idle' }, 'Not checked yet');
  if (plan.errors.length) return h('span', { class: 'badge failed' }, plural(plan.errors.length, 'error'));
  if (plan.warnings.length) {
    return h('span', { class: 'badge stalled' }, `Valid, with ${plural(plan.warnings.length, 'warning')}`);
  }
  return h('span', { class: 'badge flowing' }, 'Valid');
}

/**
 * @param {Draft} draft
 * @param {((key: string) => void) | null} goToKey
 */
export function review({ plan, failure, isNew }, goToKey) {
  if (failure) return errorCallout(failure);
  if (!plan) return h('p', { class: 'muted' }, 'The worker checks the config as you type.');
  return [
    findingList(plan.errors, 'error', goToKey),
    findingList(plan.warnings, 'warning', goToKey),
    !isNew && [
      h('h3', {}, 'Changes'),
      plan.changes.length ? changeList(plan.changes) : h('p', { class: 'muted' }, 'None.'),
    ],
    (plan.grants.length > 0 || !plan.errors.length) && [h('h3', {}, 'The sandbox would grant'), grantList(plan.grants)],
  ];
}
