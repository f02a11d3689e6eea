// Shows the page that the address names after its `#`.

import { confirmAction } from './dialog.js';
import { h, patch, staticElement } from './dom.js';
import { dismissFailures } from './notices.js';
import { button, empty, errorCallout, pageHeading } from './widgets.js';

/**
 * @typedef {object} View
 * @property {HTMLElement} root It is detached once the user has left, so a late answer is not shown.
 * @property {AbortSignal} signal It is aborted at the same moment.
 *
 * @typedef {(view: View, ...segments: string[]) => Promise<void>} Page
 * @typedef {(segments: string[]) => Page | undefined} Routes
 */

let currentPage = new AbortController();
let hasUnsavedWork = () => false;

/**
 * Makes the user confirm before leaving this page, while `check` returns true.
 * @param {() => boolean} check
 */
export function guardUnsavedWork(check) {
  hasUnsavedWork = check;
}

/**
 * Goes to another page, without asking about unsaved work.
 * @param {string} hash
 */
export function navigate(hash) {
  hasUnsavedWork = () => false;
  location.hash = hash;
}

function readAddress() {
  try {
    return (location.hash.slice(2) || 'connectors').split('/').map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** @param {Routes} routes */
async function show(routes) {
  currentPage.abort();
  currentPage = new AbortController();
  hasUnsavedWork = () => false;
  const { signal } = currentPage;
  const segments = readAddress();
  const page = routes(segments);
  const main = staticElement('main');
  const root = h('div', { class: 'stack' }, empty('Loading…'));
  const cameByTab = Boolean(document.activeElement?.closest('.tabs'));
  const isFirst = !main.querySelector('.stack');

  document.querySelector('dialog')?.close();
  dismissFailures();
  document.title = [...segments.toReversed(), 'Ferrule'].join(' · ');
  const links = [...staticElement('#top nav').querySelectorAll('a')];
  const section = links.find((link) => link.hash === `#/${segments[0]}`) ?? links[0];
  for (const link of links) link.ariaCurrent = link === section ? 'page' : null;
  main.replaceChildren(root);
  scrollTo(0, 0);
  if (!isFirst) main.focus({ preventScroll: true });
  try {
    if (page) await page({ root, signal }, ...segments.slice(1));
    else patch(root, pageHeading('There is no such page'));
  } catch (error) {
    root.replaceChildren(
      errorCallout(error),
      h(
        'p',
        {},
        button('Try again', () => show(routes)),
      ),
    );
  }
  const tab = root.querySelector('.tabs [aria-current]');
  if (cameByTab && document.activeElement === main && tab instanceof HTMLElement) tab.focus();
}

/** @param {Routes} routes */
export function route(routes) {
  addEventListener('beforeunload', (event) => {
    if (hasUnsavedWork()) event.preventDefault();
  });
  addEventListener('hashchange', ({ oldURL }) => {
    if (!hasUnsavedWork()) return show(routes);
    const wanted = location.hash;
    history.pushState(null, '', new URL(oldURL).hash);
    return confirmAction({
      title: 'Discard your changes?',
      body: h('p', {}, 'This config has not been saved.'),
      verb: 'Discard',
      isDestructive: true,
      action: () => navigate(wanted),
    });
  });
  return show(routes);
}
