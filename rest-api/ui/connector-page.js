// One connector: its health and actions, above one of its tabs.

import { configTab } from './config-tab.js';
import { connectorActions } from './connector-actions.js';
import { deadLettersTab } from './dead-letters-tab.js';
import { h, patch } from './dom.js';
import { historyTab } from './history-tab.js';
import { firstUpdate, live, refresh, until, watch } from './live.js';
import { offsetsTab } from './offsets-tab.js';
import { overviewTab } from './overview-tab.js';
import { previewTab } from './preview.js';
import { isAdmin } from './session.js';
import { signalsTab } from './signals-tab.js';
import { verificationTab } from './verification-tab.js';
import { empty, errorCallout, healthBadge, href, pageHeading } from './widgets.js';

/** @typedef {(view: import('./router.js').View, name: string) => Promise<void>} Tab */

/** @type {{id: string, title: string, show: Tab, needsAdmin?: boolean, type?: 'source' | 'sink'}[]} */
const TABS = [
  { id: 'overview', title: 'Overview', show: overviewTab },
  { id: 'config', title: 'Config', show: configTab },
  { id: 'history', title: 'History', show: historyTab },
  { id: 'offsets', title: 'Offsets', show: offsetsTab },
  { id: 'dead-letters', title: 'Dead letters', show: deadLettersTab },
  { id: 'signals', title: 'Signals', show: signalsTab, needsAdmin: true, type: 'source' },
  { id: 'verification', title: 'Verification', show: verificationTab, type: 'sink' },
  { id: 'preview', title: 'Preview', show: previewTab, needsAdmin: true },
];

/** @param {import('./live.js').Connector} connector */
const heading = (connector) => [
  pageHeading(connector.name, healthBadge(connector.health), isAdmin() && connectorActions(connector)),
  h(
    'p',
    { class: 'muted' },
    `${connector.type} · `,
    h('a', { href: href('plugins', connector.class) }, connector.class),
    ` · ${connector.state}`,
  ),
];

/** @type {import('./router.js').Page} */
export async function connectorPage({ root, signal }, name, tabId) {
  await firstUpdate(signal);
  if (!live.connectors.has(name)) await refresh();
  const type = live.connectors.get(name)?.type;
  const tabs = TABS.filter((tab) => (!tab.needsAdmin || isAdmin()) && (!tab.type || tab.type === type));
  const current = tabs.find((tab) => tab.id === tabId) ?? tabs[0];
  const links = tabs.map((tab) =>
    h('a', { href: href('connectors', name, tab.id), 'aria-current': tab === current && 'page' }, tab.title),
  );
  const top = h('div');
  const nav = h('nav', { class: 'tabs', 'aria-label': 'Connector' }, links);
  const body = h('div', { class: 'stack' }, empty('Loading…'));
  root.replaceChildren(top, nav, body);

  watch(() => {
    const connector = live.connectors.get(name);
    patch(top, connector ? heading(connector) : [pageHeading(name), empty('There is no connector of this name.')]);
    nav.hidden = !connector;
    body.hidden = !connector;
  }, signal);
  await until(() => live.connectors.has(name), signal);
  await current.show({ root: body, signal }, name).catch((error) => patch(body, errorCallout(error)));
}
