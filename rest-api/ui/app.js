// Starts the console.

import { connectorPage } from './connector-page.js';
import { connectorsPage } from './connectors-page.js';
import { h, patch, staticElement } from './dom.js';
import { editPage, newPage } from './editor-page.js';
import { localTime } from './format.js';
import { canKeepDigits } from './json.js';
import { live, startPolling, watch } from './live.js';
import { pickerPage } from './picker-page.js';
import { pluginPage } from './plugin-page.js';
import { pluginsPage } from './plugins-page.js';
import { route } from './router.js';
import { isAdmin, loadSession, session } from './session.js';
import { setUpThemePicker } from './theme.js';
import { topicPage } from './topic-page.js';
import { topicsPage } from './topics-page.js';
import { button, errorCallout, pageHeading, tag } from './widgets.js';
import { workersPage } from './workers-page.js';

/** @import {Page, Routes} from './router.js' */

/**
 * @param {Page} page
 * @returns {Page}
 */
const forAdmins = (page) =>
  isAdmin() ? page : async ({ root }) => patch(root, pageHeading('This user may only read'));

/** @type {Routes} */
function routes([section, name, tab]) {
  switch (section) {
    case 'connectors':
      if (!name) return connectorsPage;
      return tab === 'edit' ? forAdmins(editPage) : connectorPage;
    case 'new':
      return forAdmins(name ? newPage : pickerPage);
    case 'paste':
      return forAdmins(newPage);
    case 'topics':
      return name ? topicPage : topicsPage;
    case 'plugins':
      return name ? pluginPage : pluginsPage;
    case 'workers':
      return workersPage;
    default:
      return undefined;
  }
}

function showOutage() {
  const { outage, updatedAt } = live;
  const age = updatedAt && ` What you see is from ${localTime(updatedAt)}.`;
  patch(staticElement('#outage'), outage && h('p', {}, h('strong', {}, outage), age, ' The console keeps trying.'));
  document.body.classList.toggle('stale', Boolean(outage));
}

/** @param {KeyboardEvent} event */
function searchOnSlash(event) {
  const isTyping = event.target instanceof Element && event.target.matches('input, textarea, select');
  const search = document.querySelector('input[type=search]');
  if (event.key !== '/' || event.ctrlKey || event.metaKey || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}

async function start() {
  try {
    if (!canKeepDigits) throw new Error('This browser is too old: it would round 64-bit numbers.');
    await loadSession();
  } catch (error) {
    staticElement('main').replaceChildren(errorCallout(error), h('p', {}, button('Try again', start)));
    return;
  }
  patch(
    staticElement('#session'),
    h('span', {}, session.worker_id),
    session.user && h('strong', {}, session.user),
    !isAdmin() && tag('read-only'),
  );
  watch(showOutage);
  startPolling();
  await route(routes);
}

setUpThemePicker(/** @type {HTMLSelectElement} */ (staticElement('#theme')));
staticElement('#skip').onclick = () => staticElement('main').focus();
addEventListener('keydown', searchOnSlash);
start();
