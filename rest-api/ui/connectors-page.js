// All connectors, with the failed and stalled ones first.

import { sparkline } from './charts.js';
import { h, patch } from './dom.js';
import {
  NOTHING,
  ago,
  compact,
  compareNaturally,
  count,
  duration,
  firstLine,
  matches,
  plural,
  simpleName,
} from './format.js';
import { HEALTHS, isTrouble } from './health.js';
import { leftoversCallout, listLeftovers } from './leftovers.js';
import { firstUpdate, live, watch } from './live.js';
import { isAdmin } from './session.js';
import { snapshotSummary } from './snapshots.js';
import { button, empty, enabledIf, errorCallout, healthBadge, href, pageHeading, searchBox, table } from './widgets.js';

/** @import {Health} from './health.js' */
/** @import {Connector} from './live.js' */

const PAGE_SIZE = 50;
const MAX_TASK_MARKS = 12;

/** @param {Connector} connector */
const urgency = ({ health }) => (isTrouble(health) ? HEALTHS.indexOf(health) : HEALTHS.length);

/** @param {Connector} connector */
function taskMarks({ tasks }) {
  if (!tasks.length) return NOTHING;
  const groups = [...Map.groupBy(tasks, (task) => task.health)];
  const label = groups.map(([health, group]) => `${count(group.length)} ${health}`).join(', ');
  const marks =
    tasks.length > MAX_TASK_MARKS
      ? groups.map(([health, group]) => h('span', { class: `mark ${health}` }, group.length))
      : tasks.map((task) => h('span', { class: `mark ${task.health}` }));
  return h('span', { class: 'marks', role: 'img', 'aria-label': label, title: label }, marks);
}

/** @param {Connector} connector */
function lag({ tasks, latest }) {
  const ms = Math.max(0, ...tasks.map((task) => task.lag?.ms ?? 0));
  return [count(latest.lag), ms >= 1000 && h('small', {}, `${duration(ms)} behind`)];
}

/** @param {Connector} connector */
function lastProgress({ tasks }) {
  const time = Math.max(0, ...tasks.map((task) => task.last_progress ?? 0));
  return time ? ago(time) : NOTHING;
}

/** @type {import('./widgets.js').Column<Connector>[]} */
const COLUMNS = [
  {
    title: 'Connector',
    class: 'name',
    cell: (connector) => [
      h('a', { href: href('connectors', connector.name) }, connector.name),
      h('small', { title: connector.class }, `${connector.type} · ${simpleName(connector.class)}`),
    ],
  },
  {
    title: 'Health',
    class: 'health',
    cell: (connector) => {
      const snapshot = !isTrouble(connector.health) && snapshotSummary(connector);
      return h(
        'div',
        {},
        healthBadge(connector.health),
        snapshot || h('span', { class: 'reason' }, firstLine(connector.reason)),
      );
    },
  },
  { title: 'Tasks', class: 'optional', cell: taskMarks },
  {
    title: 'Records/s',
    class: 'number',
    cell: ({ samples, latest }) =>
      h('span', { class: 'rate' }, sparkline(samples, 'written'), h('span', {}, compact(latest.written))),
  },
  { title: 'Lag', class: 'number', cell: lag },
  { title: 'Last progress', class: 'number optional', cell: lastProgress },
];

/** @type {import('./router.js').Page} */
export async function connectorsPage({ root, signal }) {
  /** @type {{search: string, health: Health | null, page: number}} */
  const shown = { search: '', health: null, page: 0 };
  /** @type {() => import('./dom.js').Child} */
  let leftovers = () => null;

  async function loadLeftovers() {
    try {
      const all = await listLeftovers(signal);
      leftovers = () => all.map((left) => leftoversCallout(left, loadLeftovers));
    } catch (error) {
      leftovers = () => errorCallout(error);
    }
    if (!signal.aborted) render();
  }

  /** @param {Partial<typeof shown>} wanted */
  function change(wanted) {
    Object.assign(shown, { page: 0 }, wanted);
    render();
  }

  /**
   * @param {Health | null} health
   * @param {number} total
   */
  function filter(health, total) {
    const props = {
      type: 'button',
      'data-key': health,
      'aria-pressed': String(shown.health === health),
      onclick: () => change({ health }),
    };
    return h(
      'button',
      { ...props, class: `${health ?? ''} ${total ? '' : 'none'}` },
      h('strong', {}, count(total)),
      ' ',
      h('span', { class: health && 'mark' }, health ?? 'all'),
    );
  }

  /** @param {Connector[]} found */
  function list(found) {
    const last = Math.ceil(found.length / PAGE_SIZE) - 1;
    const page = Math.min(shown.page, last);
    const rows = found.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    const pager = h(
      'footer',
      {},
      `Page ${page + 1} of ${last + 1}, with ${plural(found.length, 'connector')} in all`,
      button('Previous', () => change({ page: page - 1 }), enabledIf(page > 0)),
      button('Next', () => change({ page: page + 1 }), enabledIf(page < last)),
    );
    return [table(rows, (connector) => connector.name, COLUMNS), last > 0 && pager];
  }

  function render() {
    const all = [...live.connectors.values()];
    const byHealth = Map.groupBy(all, (connector) => connector.health);
    const found = (shown.health ? (byHealth.get(shown.health) ?? []) : all)
      .filter((connector) => matches(shown.search, connector.name, connector.class, connector.type))
      .sort((a, b) => urgency(a) - urgency(b) || compareNaturally(a.name, b.name));
    patch(
      root,
      pageHeading(
        'Connectors',
        searchBox('Search connectors', (search) => change({ search })),
        isAdmin() && h('a', { class: 'button primary', href: href('new') }, 'New connector'),
      ),
      leftovers(),
      h(
        'div',
        { class: 'filters', role: 'group', 'aria-label': 'Filter by health' },
        filter(null, all.length),
        HEALTHS.map((health) => filter(health, byHealth.get(health)?.length ?? 0)),
      ),
      h(
        'div',
        { class: 'card' },
        found.length ? list(found) : empty(all.length ? 'No connector matches.' : 'There are no connectors yet.'),
      ),
    );
  }

  await firstUpdate(signal);
  watch(render, signal);
  loadLeftovers();
}
