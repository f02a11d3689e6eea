// A connector's offsets: shown, edited, reset and rewound.

import { get, path, send } from './api.js';
import { confirmAction } from './dialog.js';
import { h, patch } from './dom.js';
import { NOTHING, compareNaturally, localTime } from './format.js';
import { digits, parseExact, pretty } from './json.js';
import { live, refresh, watch } from './live.js';
import { notify } from './notices.js';
import { poll } from './poll.js';
import { askToRewind } from './rewind.js';
import { isAdmin } from './session.js';
import { button, card, code, empty, enabledIf, errorCallout, href, muted, table } from './widgets.js';

/** @import {Rewound} from './rewind.js' */
/** @import {OffsetEntry} from './types.js' */

const PAUSE_MS = 5000;

/** @param {OffsetEntry} entry */
const partitionOf = (entry) => JSON.stringify(entry.partition);

/** @param {OffsetEntry[]} entries */
const sinkTable = (entries) =>
  table(entries, partitionOf, [
    {
      title: 'Topic',
      cell: ({ partition }) =>
        h('a', { href: href('topics', String(partition.kafka_topic)) }, String(partition.kafka_topic)),
    },
    { title: 'Partition', class: 'number', cell: ({ partition }) => digits(partition.kafka_partition) },
    { title: 'Committed offset', class: 'number', cell: ({ offset }) => digits(offset?.kafka_offset) },
  ]);

/** @param {OffsetEntry[]} entries */
const sourceTable = (entries) =>
  table(entries, partitionOf, [
    { title: 'Partition', cell: (entry) => code(partitionOf(entry)) },
    { title: 'Offset', class: 'half', cell: (entry) => code(JSON.stringify(entry.offset)) },
  ]);

/**
 * @param {OffsetEntry[] | Error} entries
 * @param {string | undefined} connectorType
 */
function offsetList(entries, connectorType) {
  if (entries instanceof Error) return errorCallout(entries);
  if (!entries.length) return empty('It has stored no offsets.');
  return connectorType === 'sink' ? sinkTable(entries) : sourceTable(entries);
}

/** @param {Rewound} rewound */
const rewoundCard = ({ time, partitions }) =>
  card(
    partitions.every(({ from, to }) => from !== null && digits(from) === digits(to))
      ? 'Nothing was moved'
      : `Rewound to ${localTime(time)}`,
    table(partitions, (moved) => `${moved.topic} ${moved.partition}`, [
      { title: 'Topic', cell: (moved) => moved.topic },
      { title: 'Partition', class: 'number', cell: (moved) => moved.partition },
      { title: 'From', class: 'number', cell: (moved) => (moved.from === null ? NOTHING : digits(moved.from)) },
      { title: 'To', class: 'number', cell: (moved) => digits(moved.to) },
    ]),
  );

/** @type {import('./connector-page.js').Tab} */
export async function offsetsTab({ root, signal }, name) {
  const route = path`connectors/${name}/offsets`;
  /** @type {OffsetEntry[] | Error} */
  let entries = [];
  /** @type {Rewound | null} */
  let rewound = null;

  /** @returns {Promise<OffsetEntry[]>} */
  async function read() {
    /** @type {{offsets: OffsetEntry[]}} */
    const { offsets } = await get(route, { signal });
    return offsets.sort((a, b) => compareNaturally(partitionOf(a), partitionOf(b)));
  }

  async function load() {
    entries = await read().catch((error) => error);
    render();
  }

  /**
   * @param {string} method
   * @param {unknown} [body]
   */
  async function change(method, body) {
    const { message } = await send(method, route, body);
    notify(message);
    await load();
  }

  async function edit() {
    const text = h('textarea', { rows: 14, spellcheck: 'false' });
    // The offsets are read again, since the connector may have stored more as it stopped.
    text.value = pretty({ offsets: await read() });
    await confirmAction({
      title: `Edit the offsets of ${name}`,
      body: [
        h('p', {}, 'An offset of null resets its partition. A partition that is left out stays as it is.'),
        h('label', { class: 'stacked' }, 'Offsets as JSON', text),
      ],
      verb: 'Save offsets',
      action: () => change('PATCH', parseExact(text.value)),
    });
  }

  const reset = () =>
    confirmAction({
      title: `Reset the offsets of ${name}?`,
      body: h('p', {}, 'It forgets how far it has come, and starts as a new connector would when it is resumed.'),
      verb: 'Reset offsets',
      isDestructive: true,
      action: () => change('DELETE'),
    });

  const rewind = () =>
    askToRewind(name, async (answer) => {
      rewound = answer;
      notify(`${answer.message}.`);
      await Promise.all([load(), refresh()]);
    });

  function render() {
    const connector = live.connectors.get(name);
    const isSink = connector?.type === 'sink';
    const isStopped = connector?.state === 'STOPPED';
    const actions = [
      !isStopped && muted('Stop the connector to edit or reset them.'),
      button('Edit offsets', edit, enabledIf(isStopped)),
      button('Reset offsets', reset, { class: 'danger', ...enabledIf(isStopped) }),
      isSink && button('Rewind to a time', rewind, { class: 'primary' }),
    ];
    patch(
      root,
      card('Offsets', offsetList(entries, connector?.type), isAdmin() && actions),
      rewound && rewoundCard(rewound),
    );
  }

  await new Promise((resolve) =>
    poll(
      () => load().then(resolve),
      () => PAUSE_MS,
      signal,
    ),
  );
  watch(render, signal);
}
