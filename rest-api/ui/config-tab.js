// A connector's config, and what the sandbox grants it.

import { get, path } from './api.js';
import { configTable, grantList } from './config-views.js';
import { keyFinder } from './definitions.js';
import { patch } from './dom.js';
import { hideSecrets } from './secrets.js';
import { isAdmin } from './session.js';
import { card, checkbox, errorCallout } from './widgets.js';

/** @type {import('./connector-page.js').Tab} */
export async function configTab({ root, signal }, name) {
  const config = await get(path`connectors/${name}/config`, { signal });
  const [keys, grants] = await Promise.all([
    keyFinder()(config),
    get(path`ferrule/v1/connectors/${name}/grants`, { signal }).catch((error) => error),
  ]);

  /** @param {boolean} showsSecrets */
  const render = (showsSecrets) =>
    patch(
      root,
      card(
        'Config',
        configTable(showsSecrets ? config : hideSecrets(config, keys)),
        isAdmin() && checkbox('Show secrets', render),
      ),
      card('Sandbox grants', grants instanceof Error ? errorCallout(grants) : grantList(grants.grants)),
    );
  render(false);
}
