// What an admin can do to a connector and its tasks.

import { path, send } from './api.js';
import { confirmAction } from './dialog.js';
import { h } from './dom.js';
import { plural } from './format.js';
import { refresh } from './live.js';
import { notify } from './notices.js';
import { describeOrigin } from './records.js';
import { navigate } from './router.js';
import { button, enabledIf, href } from './widgets.js';

/** @import {Connector} from './live.js' */

/**
 * @param {string} method
 * @param {string} route
 * @param {string} outcome The notice that is shown if the request succeeds.
 */
async function sendCommand(method, route, outcome) {
  await send(method, route);
  notify(outcome);
  await refresh();
}

/**
 * @param {string} name
 * @param {number} task
 */
export const restartTask = (name, task) =>
  sendCommand('POST', path`connectors/${name}/tasks/${task}/restart`, `Restarted task ${task} of ${name}.`);

/** @param {Connector} connector */
export function skipFailedRecords({ name, tasks }) {
  const records = tasks.flatMap(({ id, failed_record: record }) =>
    record ? [`Task ${id}: ${describeOrigin(record)}`] : [],
  );
  const shown = tasks.flatMap((task) => task.failed_record ?? []);
  return confirmAction({
    title: records.length > 1 ? `Skip ${records.length} records?` : 'Skip this record?',
    body: [
      h(
        'ul',
        {},
        records.map((record) => h('li', {}, record)),
      ),
      h('p', {}, 'The task restarts, puts the record into the dead letters, and goes on with the next.'),
    ],
    verb: 'Skip',
    action: async () => {
      const { skipped, dead_letter_topic: topic } = await send('POST', path`ferrule/v1/connectors/${name}/skip`, {
        records: shown,
      });
      notify(`Skipping ${plural(skipped.length, 'record')}, into the topic ${topic}.`);
      await refresh();
    },
  });
}

/** @param {string} name */
const remove = (name) =>
  confirmAction({
    title: `Delete ${name}?`,
    body: h(
      'p',
      {},
      'Its tasks stop and its config is removed. Its offsets stay, so a new connector of this name resumes from them. If it leaves anything on its server, such as a replication slot, the next page offers to remove that.',
    ),
    verb: 'Delete',
    isDestructive: true,
    action: async () => {
      await sendCommand('DELETE', path`connectors/${name}`, `Deleted ${name}.`);
      navigate(href('connectors'));
    },
  });

/** @param {Connector} connector */
export function connectorActions({ name, state }) {
  // Both buttons have the same key, so that the focus stays when Pause becomes Resume.
  const toggle = { 'data-key': 'toggle' };
  return h(
    'div',
    { class: 'actions', role: 'group', 'aria-label': 'Actions' },
    state === 'PAUSED' || state === 'STOPPED'
      ? button('Resume', () => sendCommand('PUT', path`connectors/${name}/resume`, `Resumed ${name}.`), toggle)
      : button('Pause', () => sendCommand('PUT', path`connectors/${name}/pause`, `Paused ${name}.`), toggle),
    button(
      'Stop',
      () => sendCommand('PUT', path`connectors/${name}/stop`, `Stopped ${name}.`),
      enabledIf(state !== 'STOPPED'),
    ),
    button(
      'Restart',
      () =>
        sendCommand('POST', path`connectors/${name}/restart?includeTasks=true`, `Restarting ${name} and its tasks.`),
      enabledIf(state !== 'STOPPED'),
    ),
    h('a', { class: 'button', href: href('connectors', name, 'edit') }, 'Edit'),
    button('Delete', () => remove(name), { class: 'danger' }),
  );
}
