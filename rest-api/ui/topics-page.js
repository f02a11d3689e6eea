// All topics.

import { get } from './api.js';
import { h, patch } from './dom.js';
import { compareNaturally, count, matches } from './format.js';
import { empty, href, pageHeading, searchBox, table } from './widgets.js';

/** @type {import('./router.js').Page} */
export async function topicsPage({ root, signal }) {
  /** @type {import('./types.js').Topic[]} */
  const topics = await get('ferrule/v1/topics', { signal });
  topics.sort((a, b) => compareNaturally(a.name, b.name));

  /** @param {string} search */
  function render(search) {
    const found = topics.filter((topic) => matches(search, topic.name));
    const list = table(found, (topic) => topic.name, [
      { title: 'Topic', class: 'name', cell: ({ name }) => h('a', { href: href('topics', name) }, name) },
      { title: 'Partitions', class: 'number', cell: (topic) => count(topic.partitions) },
    ]);
    patch(
      root,
      pageHeading('Topics', searchBox('Search topics', render)),
      h(
        'div',
        { class: 'card' },
        found.length ? list : empty(topics.length ? 'No topic matches.' : 'There are no topics yet.'),
      ),
    );
  }
  render('');
}
