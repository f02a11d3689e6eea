// Shows the result of an action in a corner of the window.

import { h, staticElement } from './dom.js';

const MAX_NOTICES = 3;
const SHOWN_MS = 8000;

/**
 * @param {string} text
 * @param {'good' | 'bad'} [tone] A bad notice stays until it is dismissed, or the user goes on to something else.
 */
export function notify(text, tone = 'good') {
  const notice = h('div', { class: `notice ${tone}` });
  const dismiss = () => notice.remove();
  const close = h('button', { type: 'button', class: 'quiet', 'aria-label': 'Dismiss', onclick: dismiss }, '×');
  notice.append(h('p', {}, text), close);
  const notices = staticElement('#notices');
  notices.append(notice);
  if (notices.childElementCount > MAX_NOTICES) notices.firstElementChild?.remove();
  if (tone === 'good') setTimeout(dismiss, SHOWN_MS);
}

export function dismissFailures() {
  for (const notice of staticElement('#notices').querySelectorAll('.bad')) notice.remove();
}
