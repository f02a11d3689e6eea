// The first step of a new connector: its plugin.

import { isConnector, listPlugins } from './definitions.js';
import { h, patch } from './dom.js';
import { matches, simpleName } from './format.js';
import { card, empty, href, pageHeading, searchBox } from './widgets.js';

/** @param {string} className */
const choice = (className) =>
  h(
    'a',
    { href: href('new', className), 'data-key': className },
    h('strong', {}, simpleName(className).replace(/(?<=.)Connector$/, '')),
    h('small', {}, className),
  );

/** @type {import('./router.js').Page} */
export async function pickerPage({ root }) {
  const plugins = (await listPlugins()).filter(isConnector);

  /** @param {string} search */
  function render(search) {
    /** @type {(title: string, type: string) => Node} */
    const section = (title, type) => {
      const classes = new Set(
        plugins.filter((plugin) => plugin.type === type && matches(search, plugin.class)).map((plugin) => plugin.class),
      );
      return card(
        title,
        classes.size ? h('div', { class: 'choices' }, [...classes].map(choice)) : empty('No plugin matches.'),
      );
    };
    patch(
      root,
      pageHeading(
        'New connector',
        searchBox('Search plugins', render),
        h('a', { class: 'button', href: href('paste') }, 'Paste JSON'),
      ),
      section('Sources', 'source'),
      section('Sinks', 'sink'),
    );
  }
  render('');
}
