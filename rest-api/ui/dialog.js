// The dialog that asks the user to confirm an action.

import { h, patch, staticElement } from './dom.js';
import { errorCallout } from './widgets.js';

/**
 * Runs `action` if the user agrees. If that fails, the dialog stays, with the error and what was typed.
 * @param {object} question
 * @param {string} question.title
 * @param {import('./dom.js').Child} question.body
 * @param {string} question.verb
 * @param {boolean} [question.isDestructive]
 * @param {() => unknown} question.action
 * @returns {Promise<void>} It resolves once the dialog has closed.
 */
export function confirmAction({ title, body, verb, isDestructive = false, action }) {
  const dialog = h('dialog', { 'aria-label': title });
  const failure = h('div');
  // Cancel comes first, so that it has the focus unless there is something to fill in.
  const cancel = h('button', { type: 'button', onclick: () => dialog.close() }, 'Cancel');
  const agree = h('button', { class: isDestructive ? 'destructive' : 'primary' }, verb);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (agree.ariaBusy) return;
    agree.ariaBusy = 'true';
    cancel.disabled = true;
    patch(failure);
    try {
      await action();
      dialog.close();
    } catch (error) {
      patch(failure, errorCallout(error));
      // A second Escape closes a dialog whatever the page says.
      if (!dialog.open) document.body.appendChild(dialog).showModal();
    } finally {
      agree.ariaBusy = null;
      cancel.disabled = false;
    }
  }

  dialog.append(h('form', { onsubmit }, h('h2', {}, title), body, failure, h('footer', {}, cancel, agree)));
  dialog.oncancel = (event) => {
    if (agree.ariaBusy) event.preventDefault();
  };
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      // The action may have removed the button that opened the dialog.
      if (document.activeElement === document.body) staticElement('main').focus({ preventScroll: true });
      resolve();
    };
  });
}
