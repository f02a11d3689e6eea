// The revisions of a config, and rolling back to one.

import { get, path, send } from './api.js';
import { changeList, configTable } from './config-views.js';
import { keyFinder } from './definitions.js';
import { confirmAction } from './dialog.js';
import { h, patch } from './dom.js';
import { refresh } from './live.js';
import { notify } from './notices.js';
import { hideSecrets } from './secrets.js';
import { isAdmin } from './session.js';
import { button, card, empty, muted, tag, timestamp } from './widgets.js';

/** @import {KeysByPrefix} from './definitions.js' */
/** @import {Revision} from './types.js' */

const MAX_REVISIONS = 100;
const CHANGED_VIA = { rest: 'through the API', file: 'from a file', rollback: 'by a rollback', unknown: '' };

/** @type {import('./connector-page.js').Tab} */
export async function historyTab({ root, signal }, name) {
  const findKeys = keyFinder();

  /**
   * @param {Revision} wanted
   * @param {Revision} current
   * @param {KeysByPrefix} keys
   */
  function rollBack({ revision, config }, current, keys) {
    const from = hideSecrets(current.config, keys);
    const to = hideSecrets(config, keys);
    const changed = Object.keys({ ...current.config, ...config }).filter((key) => current.config[key] !== config[key]);
    const changes = changed.map((key) => ({ key, from: from[key] ?? null, to: to[key] ?? null }));
    return confirmAction({
      title: `Roll back to revision ${revision}?`,
      body: changes.length
        ? [h('p', {}, 'The connector restarts with these changes. Its offsets stay.'), changeList(changes)]
        : h('p', {}, 'It differs from the current config at most in passwords, which are not shown.'),
      verb: 'Roll back',
      action: async () => {
        await send('POST', path`ferrule/v1/connectors/${name}/rollback`, {
          revision,
          current_revision: current.revision,
        });
        notify(`Rolled ${name} back to revision ${revision}.`);
        await Promise.all([load(), refresh()]);
      },
    });
  }

  /**
   * @param {Revision} shown
   * @param {Revision} current
   */
  async function entry(shown, current) {
    const { revision, time, user, via, changes, config } = shown;
    const keys = await findKeys(config);
    const back = () => rollBack(shown, current, keys);
    return card(
      `Revision ${revision}`,
      [
        changeList(changes),
        h('details', {}, h('summary', {}, 'The whole config'), configTable(hideSecrets(config, keys))),
      ],
      h(
        'span',
        { class: 'byline' },
        user && h('strong', {}, user),
        muted(CHANGED_VIA[via]),
        time !== null && muted(timestamp(time)),
      ),
      shown === current
        ? tag('current')
        : isAdmin() && button('Roll back', back, { class: 'small', 'aria-label': `Roll back to revision ${revision}` }),
    );
  }

  async function load() {
    /** @type {{revisions: Revision[]}} */
    const { revisions } = await get(path`ferrule/v1/connectors/${name}/history`, { signal });
    const entries = await Promise.all(
      revisions.slice(0, MAX_REVISIONS).map((revision) => entry(revision, revisions[0])),
    );
    patch(root, entries.length ? entries : empty('No change has been recorded.'));
  }

  await load();
}
