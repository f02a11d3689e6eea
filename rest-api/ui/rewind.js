// Moves a sink to the records of a time.

import { path, send, workerNow } from './api.js';
import { confirmAction } from './dialog.js';
import { h } from './dom.js';
import { localTime } from './format.js';
import { button } from './widgets.js';

/** @import {Int64} from './types.js' */
/** @typedef {{time: number, message: string, partitions: {topic: string, partition: number, from: Int64 | null, to: Int64}[]}} Rewound */

const HOUR_MS = 3_600_000;
const PRESETS = {
  '15 minutes ago': HOUR_MS / 4,
  '1 hour ago': HOUR_MS,
  '1 day ago': 24 * HOUR_MS,
  '7 days ago': 168 * HOUR_MS,
};

/**
 * @param {string} name
 * @param {(answer: Rewound) => unknown} onRewound
 */
export function askToRewind(name, onRewound) {
  const input = h('input', { type: 'datetime-local', step: 1, required: true, oninput: () => showUtc() });
  const utc = h('output', { class: 'muted' });
  const chosen = () => new Date(input.value);

  function showUtc() {
    utc.value = input.value ? `That is ${chosen().toJSON()}.` : '';
  }

  /** @param {number} backMs */
  function choose(backMs) {
    input.value = localTime(workerNow() - backMs);
    showUtc();
  }

  choose(HOUR_MS);
  return confirmAction({
    title: `Rewind ${name}`,
    body: [
      h(
        'p',
        {},
        'The sink stops, moves to the first record at or after this time in each partition, and resumes. It writes the records from there on again.',
      ),
      h('label', { class: 'stacked' }, `Time (${Intl.DateTimeFormat().resolvedOptions().timeZone})`, input),
      h(
        'div',
        { class: 'actions' },
        Object.entries(PRESETS).map(([label, backMs]) => button(label, () => choose(backMs), { class: 'small' })),
      ),
      utc,
    ],
    verb: 'Rewind',
    action: async () =>
      onRewound(await send('POST', path`ferrule/v1/connectors/${name}/rewind`, { time: chosen().getTime() })),
  });
}
