// What a connector is doing now: its failures, charts, snapshot, tasks and topics.

import { get, path, workerNow } from './api.js';
import { chart } from './charts.js';
import { restartTask, skipFailedRecords } from './connector-actions.js';
import { h, patch } from './dom.js';
import { NOTHING, ago, compact, compareNaturally, count, duration, firstLine, mebibytes, messageOf } from './format.js';
import { groupLag } from './group-lag.js';
import { isTrouble } from './health.js';
import { live, watch } from './live.js';
import { poll } from './poll.js';
import { describeFailure, describeOrigin } from './records.js';
import { isAdmin, session } from './session.js';
import { snapshotCard } from './snapshots.js';
import { button, card, definitionList, empty, healthBadge, href, inlineList, muted, table } from './widgets.js';

/** @import {Child} from './dom.js' */
/** @import {Connector, LiveTask} from './live.js' */
/** @import {PartitionLag} from './types.js' */

const MAX_TROUBLES = 5;
const MAX_PARTITIONS = 10;
const TOPICS_PAUSE_MS = 5000;
/** A standalone worker does not store which topics a connector has used. */
const NO_TOPICS = {
  standalone: 'It has used no topic since the worker started.',
  cluster: 'It has used no topic yet.',
};

/**
 * Shows the first line of the reason, with the whole trace folded away.
 * @param {{reason: string, cause: string | null}} trouble
 */
function trace({ reason, cause }) {
  const first = firstLine(reason);
  return [
    h('p', { class: 'cause' }, first),
    cause &&
      !first.includes(cause.trim()) &&
      h('details', {}, h('summary', {}, 'The whole message'), h('pre', {}, cause)),
  ];
}

/**
 * @param {Connector} connector
 * @param {LiveTask} task
 */
function taskTrouble(connector, task) {
  const { id, health, failed_record: record, restart_at: restartAt } = task;
  const title = `Task ${id} ${health === 'failed' ? 'has failed' : 'is stalled'}`;
  return h(
    'section',
    { class: `callout ${health}`, 'data-key': id, 'aria-label': title },
    h('h2', {}, title),
    trace(task),
    record &&
      definitionList([
        ['Record', describeOrigin(record)],
        ['Stage', describeFailure(record)],
      ]),
    restartAt && h('p', {}, `It restarts by itself in ${duration(Math.max(restartAt - workerNow(), 1000))}.`),
    isAdmin() &&
      health === 'failed' &&
      h(
        'div',
        { class: 'actions' },
        record && button('Skip the record', () => skipFailedRecords(connector)),
        button('Restart the task', () => restartTask(connector.name, id)),
      ),
  );
}

/** @param {Connector} connector */
function troubles(connector) {
  const tasks = connector.tasks.filter((task) => isTrouble(task.health));
  return [
    connector.state === 'FAILED' &&
      h('section', { class: 'callout failed' }, h('h2', {}, 'The connector has failed'), trace(connector)),
    tasks.slice(0, MAX_TROUBLES).map((task) => taskTrouble(connector, task)),
    tasks.length > MAX_TROUBLES &&
      h('p', { class: 'muted' }, `${count(tasks.length - MAX_TROUBLES)} more are in the table of tasks.`),
  ];
}

/** @param {Connector} connector */
function charts({ samples, latest, tasks }) {
  /** @type {(series: string, value: string, unit: string) => Child} */
  const figure = (series, value, unit) => h('span', { class: `figure ${series}` }, h('strong', {}, value), ` ${unit}`);
  const lagMs = Math.max(0, ...tasks.map((task) => task.lag?.ms ?? 0));
  return h(
    'div',
    { class: 'columns', 'data-key': 'charts' },
    card(
      'Throughput',
      chart('Records a second', samples, ['read', 'written']),
      figure('read', compact(latest.read), 'read/s'),
      figure('written', compact(latest.written), 'written/s'),
    ),
    card(
      'Lag',
      chart('Records behind', samples, ['lag']),
      lagMs > 0 && muted(`${duration(lagMs)} behind`),
      figure('lag', count(latest.lag), 'records'),
    ),
  );
}

/** @param {Connector} connector */
function taskTable({ name, tasks }) {
  if (!tasks.length) return empty('It has no tasks.');
  /** @param {LiveTask} task */
  const doing = ({ reason, reported, health }) =>
    [!isTrouble(health) && reported?.phase, firstLine(reason)].filter(Boolean).join(' · ');
  return table(tasks, (task) => task.id, [
    { title: 'Task', class: 'narrow', cell: (task) => task.id },
    {
      title: 'Health',
      class: 'health',
      cell: (task) => h('div', {}, healthBadge(task.health), h('span', { class: 'reason' }, doing(task))),
    },
    session.mode === 'cluster' && {
      title: 'Worker',
      class: 'narrow optional',
      cell: (task) => task.worker_id ?? NOTHING,
    },
    { title: 'Records/s', class: 'number', cell: (task) => compact(task.rates?.records_written) },
    { title: 'Lag', class: 'number', cell: (task) => count(task.lag?.records) },
    {
      title: 'Last progress',
      class: 'number optional',
      cell: (task) => (task.last_progress ? ago(task.last_progress) : NOTHING),
    },
    {
      title: 'CPU time',
      class: 'number optional',
      cell: (task) => (task.cpu_ms === undefined ? NOTHING : duration(task.cpu_ms)),
    },
    {
      title: 'Memory',
      class: 'number optional',
      cell: (task) => (task.plugin_memory_bytes ? mebibytes(task.plugin_memory_bytes) : NOTHING),
    },
    isAdmin() && {
      title: 'Action',
      class: 'number',
      cell: ({ id }) =>
        button('Restart', () => restartTask(name, id), { class: 'small', 'aria-label': `Restart task ${id}` }),
    },
  ]);
}

/** @param {Connector} connector */
function counters({ tasks }) {
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const [name, value] of tasks.flatMap((task) => Object.entries(task.counters ?? {}))) {
    totals.set(name, (totals.get(name) ?? 0) + value);
  }
  if (!totals.size) return empty('No task is counting.');
  return definitionList([...totals].map(([name, total]) => [name.replaceAll('_', ' '), count(total)]));
}

/** @param {Connector} connector */
function gauges({ tasks }) {
  const all = tasks.flatMap(({ id, gauges = [] }) => gauges.map((gauge) => ({ ...gauge, id })));
  /** @param {typeof all[number]} gauge */
  function value({ name, value }) {
    if (name.endsWith('_bytes')) return mebibytes(value);
    return name.endsWith('_seconds') ? duration(1000 * value) : count(value);
  }
  return (
    all.length > 0 &&
    card(
      'Measurements',
      table(all, ({ id, name, subject }) => `${id} ${name} ${subject}`, [
        { title: 'Name', cell: ({ name }) => name.replace(/_(bytes|seconds)$/, '').replaceAll('_', ' ') },
        { title: 'Of', cell: ({ subject }) => subject },
        tasks.length > 1 && { title: 'Task', class: 'narrow', cell: ({ id }) => id },
        { title: 'Value', class: 'number', cell: value },
      ]),
    )
  );
}

/** @type {(connector: Connector, ofGroup: PartitionLag[]) => Child} */
function laggingPartitions({ tasks }, ofGroup) {
  const behind = [...tasks.flatMap((task) => task.lag?.partitions ?? []), ...ofGroup].filter((lag) => lag.records > 0);
  if (!behind.length) return null;
  return table(
    behind.sort((a, b) => b.records - a.records),
    (lag) => `${lag.topic} ${lag.partition}`,
    [
      { title: 'Furthest behind', cell: (lag) => lag.topic },
      { title: 'Partition', class: 'number', cell: (lag) => lag.partition },
      { title: 'Lag', class: 'number', cell: (lag) => count(lag.records) },
    ],
    MAX_PARTITIONS,
  );
}

/** @type {import('./connector-page.js').Tab} */
export async function overviewTab({ root, signal }, name) {
  /** @type {Child} */
  let topics = empty('Loading…');
  /** @type {PartitionLag[]} */
  let waitingRecords = [];

  function render() {
    const connector = live.connectors.get(name);
    if (!connector) return;
    patch(
      root,
      troubles(connector),
      charts(connector),
      snapshotCard(connector),
      card('Tasks', taskTable(connector)),
      gauges(connector),
      h(
        'div',
        { class: 'columns' },
        card('Counters', counters(connector), muted('since each task started')),
        card('Topics', [h('div', {}, topics), laggingPartitions(connector, waitingRecords)]),
      ),
    );
  }

  /** Only a task that has partitions measures its lag. */
  async function loadWaitingRecords() {
    const connector = live.connectors.get(name);
    const isUnmeasured = connector?.type === 'sink' && connector.latest.lag === null;
    waitingRecords = isUnmeasured ? await groupLag(name, signal) : [];
  }

  async function loadTopics() {
    if (!live.connectors.has(name)) return;
    try {
      /** @type {string[]} */
      const names = (await get(path`connectors/${name}/topics`, { signal }))[name].topics;
      const links = names.sort(compareNaturally).map((topic) => h('a', { href: href('topics', topic) }, topic));
      topics = links.length ? inlineList(links) : empty(NO_TOPICS[session.mode]);
      await loadWaitingRecords();
    } catch (error) {
      topics = empty(messageOf(error));
    }
    render();
  }

  watch(render, signal);
  poll(loadTopics, () => TOPICS_PAUSE_MS, signal);
}
