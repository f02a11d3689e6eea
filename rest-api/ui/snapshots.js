// Progress bars for the tables of a snapshot.

import { h } from './dom.js';
import { count, plural } from './format.js';
import { card, code, muted, table } from './widgets.js';

/** @import {Connector} from './live.js' */
/** @import {TaskPart} from './types.js' */

const MAX_PARTS = 50;
/** The states that need attention come first. */
const ORDER = ['failed', 'running', 'loading', 'paused', 'waiting', 'stopped', 'ready', 'complete'];

/** @param {Connector} connector */
const partsOf = (connector) => connector.tasks.flatMap((task) => task.parts ?? []);

/** @param {TaskPart} part */
const isComplete = (part) => part.state === 'complete';

/**
 * Returns the share that is done, or null if the total is unknown. A total is an estimate, and may be too low.
 * @param {TaskPart} part
 */
function share(part) {
  if (isComplete(part)) return 1;
  if (!part.done) return 0;
  return part.total ? Math.min(part.done / part.total, 1) : null;
}

/**
 * Returns one bar for all tables, or null unless a snapshot is running.
 * @param {Connector} connector
 */
export function snapshotSummary(connector) {
  const parts = partsOf(connector);
  if (!parts.some((part) => part.state === 'running')) return null;
  const value = parts.reduce((sum, part) => sum + (share(part) ?? 0), 0) / parts.length;
  const tables = `${count(parts.filter(isComplete).length)} of ${plural(parts.length, 'table')}`;
  return h(
    'span',
    { class: 'snapshot' },
    h('progress', { value, 'aria-label': `Snapshot of ${connector.name}` }),
    `Snapshot: ${tables}`,
  );
}

/** @param {Connector} connector */
export function snapshotCard(connector) {
  const parts = partsOf(connector).sort((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
  if (!parts.length) return null;
  const isJoin = parts.every((part) => part.state === 'loading' || part.state === 'ready');
  /** @param {TaskPart} part */
  const amount = (part) => [
    count(part.done ?? 0),
    !isComplete(part) && part.total !== null && muted(` of ${isJoin ? '' : 'about '}${count(part.total)}`),
  ];
  return card(
    isJoin ? 'Join' : 'Snapshot',
    table(
      parts,
      (part) => part.name,
      [
        { title: isJoin ? 'Part' : 'Table', cell: (part) => code(part.name) },
        { title: 'State', cell: (part) => part.state },
        {
          title: 'Progress',
          class: 'half',
          cell: (part) => h('progress', { class: part.state, value: share(part), 'aria-label': part.name }),
        },
        { title: isJoin ? 'Amount' : 'Rows', class: 'number', cell: amount },
      ],
      MAX_PARTS,
    ),
    !isJoin && muted(`${count(parts.filter(isComplete).length)} of ${plural(parts.length, 'table')} complete`),
  );
}
