// Sends a source a signal, such as to take a snapshot.

import { path, send } from './api.js';
import { splitList } from './definitions.js';
import { h, patch } from './dom.js';
import { live, watch } from './live.js';
import { notify } from './notices.js';
import { snapshotCard } from './snapshots.js';
import { button, card, checkbox, muted } from './widgets.js';

/** @type {import('./connector-page.js').Tab} */
export async function signalsTab({ root, signal }, name) {
  const tables = h('input', { placeholder: 'public.orders, public.items', spellcheck: 'false' });
  const progress = h('div');
  let isBlocking = false;

  /** @type {(type: string, data?: object) => Promise<void>} */
  async function sendSignal(type, data = {}) {
    const { stored } = await send('POST', path`ferrule/v1/connectors/${name}/signals`, { type, data });
    notify(stored ? 'The signal is stored.' : 'The task has the signal, but has not stored it yet.');
  }

  const named = () => ({ 'data-collections': splitList(tables.value) });
  const take = () => sendSignal('execute-snapshot', { ...named(), type: isBlocking ? 'blocking' : 'incremental' });
  const form = h(
    'div',
    { class: 'stack padded' },
    h('label', { class: 'stacked' }, 'Tables', tables),
    muted('Each is a regular expression for qualified names. With none, a stop applies to all.'),
    checkbox('Stop the stream while the snapshot runs', (isChecked) => {
      isBlocking = isChecked;
    }),
    h(
      'div',
      { class: 'actions' },
      button('Take a snapshot', take, { class: 'primary' }),
      button('Pause snapshots', () => sendSignal('pause-snapshot')),
      button('Resume snapshots', () => sendSignal('resume-snapshot')),
      button('Stop snapshots', () => sendSignal('stop-snapshot', named())),
    ),
  );
  root.replaceChildren(card('Signals', form), progress);
  watch(() => {
    const connector = live.connectors.get(name);
    patch(progress, connector && snapshotCard(connector));
  }, signal);
}
