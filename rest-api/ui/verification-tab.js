// Compares a sink's tables with those of a source, and shows what differs.

import { ApiError, get, path, send } from './api.js';
import { confirmAction } from './dialog.js';
import { h, patch } from './dom.js';
import { count, localTime, plural } from './format.js';
import { live } from './live.js';
import { poll } from './poll.js';
import { isAdmin } from './session.js';
import { button, card, code, definitionList, empty, enabledIf, errorCallout, muted, table, tag } from './widgets.js';

/** @import {Difference, Verification} from './types.js' */

const KINDS = ['missing', 'extra', 'different', 'refused'];
const RUNNING_PAUSE_MS = 1000;
const PAUSE_MS = 5000;

/** @param {Verification} report */
function verdict({ state, counts, source, cause }) {
  const left = KINDS.reduce((sum, kind) => sum + counts[kind], 0) - counts.repaired;
  if (state === 'failed') return errorCallout(`The verification has failed: ${cause}`);
  if (state === 'cancelled') return h('p', {}, 'The verification was cancelled.');
  if (state === 'running') return cause && h('p', { class: 'callout stalled' }, cause);
  if (left) return h('p', { class: 'callout failed' }, `The copy has ${plural(left, 'difference')} from ${source}.`);
  if (counts.unverified)
    return h('p', { class: 'callout stalled' }, 'No difference is left, but not all was verified.');
  return h('p', { class: 'callout flowing' }, `The copy agrees with ${source}.`);
}

/**
 * Each row is read once in the source and once in the copy. Their number is only an estimate.
 * @param {Verification} report
 */
function progressBar({ counts, estimated_rows: estimate, current_table: current }) {
  const value = (counts.rows + counts.keys) / (2 * Math.max(estimate, counts.rows, 1));
  return [h('progress', { value: Math.min(value, 0.99), 'aria-label': 'Verification' }), current && code(current)];
}

/** @param {Difference[]} differences */
const differenceTable = (differences) =>
  table(differences, (one) => `${one.table} ${JSON.stringify(one.key)}`, [
    { title: 'Table', cell: (one) => code(one.table) },
    {
      title: 'Key',
      cell: ({ key }) =>
        code(
          Object.entries(key)
            .map((pair) => pair.join('='))
            .join(', '),
        ),
    },
    { title: 'Difference', cell: (one) => [one.kind, ' ', one.repaired && tag('repaired')] },
    { title: 'Details', cell: (one) => one.details.join(', ') },
  ]);

/** @param {Verification} report */
function reportView(report) {
  const { state, counts, notes, differences } = report;
  const names = ['rows', ...KINDS, 'repaired', 'changed_meanwhile'];
  return [
    h(
      'div',
      { class: 'stack padded' },
      state === 'running' && progressBar(report),
      verdict(report),
      muted(`It began at ${localTime(report.started_at)}.`),
      notes.map((note) => h('p', { class: 'warning' }, code(note.table), ` ${note.message}.`)),
      definitionList(names.map((name) => [name.replaceAll('_', ' '), count(counts[name])])),
    ),
    differences.length > 0 && differenceTable(differences),
  ];
}

/** @type {import('./connector-page.js').Tab} */
export async function verificationTab({ root, signal }, name) {
  const route = path`ferrule/v1/connectors/${name}/verification`;
  const sources = [...live.connectors.values()].filter(({ type }) => type === 'source');
  const source = h(
    'select',
    { 'aria-label': 'Source' },
    sources.map((one) => h('option', {}, one.name)),
  );
  const buttons = h('div', { class: 'actions' });
  const body = h('div');
  /** @type {Verification | null} */
  let report = null;

  /** @param {Verification | null} latest */
  function show(latest) {
    if (latest && !report) source.value = latest.source;
    report = latest;
    const isRunning = report?.state === 'running';
    const canStart = enabledIf(!isRunning && sources.length);
    patch(
      buttons,
      button('Verify', () => start({ source: source.value }), { class: 'primary', ...canStart }),
      button('Verify and repair', askToRepair, canStart),
      isRunning && button('Cancel the verification', async () => show(await send('DELETE', route))),
      (report?.state === 'failed' || report?.state === 'cancelled') &&
        button('Resume the verification', () => start({ source: report?.source, resume: true })),
    );
    patch(body, report ? reportView(report) : empty('This sink has not been verified.'));
  }

  /** @param {object} request */
  async function start(request) {
    show(await send('POST', route, request));
  }

  function askToRepair() {
    const chosen = source.value;
    return confirmAction({
      title: `Repair ${name} from ${chosen}?`,
      body: h('p', {}, `Rows that differ are sent again. Rows of its tables that ${chosen} does not have are deleted.`),
      verb: 'Repair',
      isDestructive: true,
      action: () => start({ source: chosen, repair: true }),
    });
  }

  async function load() {
    try {
      show(await get(route, { signal }));
    } catch (error) {
      if (error instanceof ApiError && error.status === 404) show(null);
      else patch(body, errorCallout(error));
    }
  }

  root.replaceChildren(card('Verification', body, isAdmin() && h('div', { class: 'actions' }, source, buttons)));
  poll(load, () => (report?.state === 'running' ? RUNNING_PAUSE_MS : PAUSE_MS), signal);
}
