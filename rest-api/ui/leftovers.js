// What deleted connectors have left on their servers.

import { get, path, send } from './api.js';
import { confirmAction } from './dialog.js';
import { h } from './dom.js';
import { count } from './format.js';
import { notify } from './notices.js';
import { isAdmin } from './session.js';
import { button } from './widgets.js';

/**
 * @typedef {object} Leftovers
 * @property {string} connector
 * @property {{kind: string, name: string, server: string}[]} leftovers
 * @property {string | null} error
 */

const MAX_NAMED = 20;

/**
 * The worker asks the servers, so this is not polled.
 * @param {AbortSignal} signal
 * @returns {Promise<Leftovers[]>}
 */
export const listLeftovers = (signal) => get('ferrule/v1/leftovers', { signal });

/** @param {Leftovers} left */
const leftoverList = ({ leftovers }) =>
  leftovers.length > 0 &&
  h(
    'ul',
    {},
    leftovers.slice(0, MAX_NAMED).map(({ kind, name, server }) => h('li', {}, `The ${kind} ${name} on ${server}`)),
    leftovers.length > MAX_NAMED && h('li', {}, `${count(leftovers.length - MAX_NAMED)} more`),
  );

/**
 * @param {Leftovers} left
 * @param {() => unknown} reload
 */
const remove = (left, reload) =>
  confirmAction({
    title: `Remove what ${left.connector} has left?`,
    body: [
      leftoverList(left),
      h('p', {}, 'A new connector of this name can then no longer go on where this one stopped.'),
    ],
    verb: 'Remove',
    isDestructive: true,
    action: async () => {
      await send('DELETE', path`ferrule/v1/leftovers/${left.connector}`);
      notify(`Removed what ${left.connector} had left.`);
      await reload();
    },
  });

/**
 * @param {Leftovers} left
 * @param {() => unknown} reload
 */
const forget = (left, reload) =>
  confirmAction({
    title: `Forget what ${left.connector} has left?`,
    body: h('p', {}, 'It stays on the server, and can no longer be removed from here.'),
    verb: 'Forget',
    action: async () => {
      await send('DELETE', path`ferrule/v1/leftovers/${left.connector}?forget=true`);
      await reload();
    },
  });

/**
 * @param {Leftovers} left
 * @param {() => unknown} reload
 */
export function leftoversCallout(left, reload) {
  const verb = left.leftovers.length ? 'has left this' : 'may have left something';
  return h(
    'section',
    { class: 'callout stalled', 'data-key': `left ${left.connector}`, 'aria-label': `Leftovers of ${left.connector}` },
    h('h2', {}, `The deleted connector ${left.connector} ${verb} on its server`),
    leftoverList(left),
    left.error && h('p', { class: 'cause' }, left.error),
    isAdmin() &&
      h(
        'div',
        { class: 'actions' },
        button('Remove', () => remove(left, reload), { class: 'danger' }),
        button('Forget', () => forget(left, reload)),
      ),
  );
}
