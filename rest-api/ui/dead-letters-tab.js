// A connector's bad records, and their replay.

import { get, path, send } from './api.js';
import { confirmAction } from './dialog.js';
import { h, patch } from './dom.js';
import { count, plural, shorten } from './format.js';
import { digits } from './json.js';
import { live } from './live.js';
import { notify } from './notices.js';
import { describeFailure, describeOrigin, recordList } from './records.js';
import { isAdmin } from './session.js';
import { button, card, checkbox, empty, enabledIf, errorCallout, href, muted, tag } from './widgets.js';

/** @import {DeadLetter, DeadLetterPage, Position} from './types.js' */

const PAGE_SIZE = 50;

/** @param {DeadLetter} letter */
const note = ({ cause, origin, replayed, discarded, inherited }) => [
  replayed && tag('replayed'),
  discarded && tag('discarded'),
  inherited && tag('of a deleted connector'),
  h('span', { class: 'cause' }, shorten(cause.message ?? '', 1000)),
  muted(`${describeFailure(cause)} · ${describeOrigin(origin)}`),
];

/** @param {{replayed: number, failed_again: number, finished: boolean}} outcome */
function describeReplay({ replayed, failed_again: failed, finished }) {
  const failures = failed ? `, of which ${count(failed)} failed again` : '';
  return `Replayed ${plural(replayed, 'dead letter')}${failures}.${finished ? '' : ' The replay goes on.'}`;
}

/** @type {import('./connector-page.js').Tab} */
export async function deadLettersTab({ root, signal }, name) {
  const route = path`ferrule/v1/connectors/${name}/dead-letters`;
  const controls = h('div', { class: 'actions' });
  const list = h('div');
  let withReplayed = false;
  let latestRequest = 0;

  function replay() {
    let overwrites = false;
    return confirmAction({
      title: `Replay the dead letters of ${name}?`,
      body: [
        h(
          'p',
          {},
          'The sink is fed every letter that is waiting, through its present converters and transforms. One that fails again becomes a new letter.',
        ),
        h(
          'p',
          {},
          'A sink that keeps no position per key cannot tell that a letter is older than what it holds, and needs this consent:',
        ),
        checkbox('Old records may overwrite newer data', (isChecked) => {
          overwrites = isChecked;
        }),
      ],
      verb: 'Replay',
      action: async () => {
        const outcome = await send('POST', `${route}/replay`, { overwrite_newer: overwrites });
        notify(describeReplay(outcome), outcome.failed_again ? 'bad' : 'good');
        await load();
      },
    });
  }

  /**
   * @param {DeadLetterPage} page
   * @param {Position} [from]
   */
  function show({ topic, dead_letters: letters, unattributed, next }, from) {
    const canReplay = isAdmin() && live.connectors.get(name)?.type === 'sink';
    patch(
      controls,
      checkbox('Include replayed', (isChecked) => {
        withReplayed = isChecked;
        return load();
      }),
      button(from ? 'First page' : 'Refresh', () => load(), { 'data-key': 'first' }),
      button('Next page', () => load(next ?? undefined), enabledIf(next)),
      canReplay &&
        button('Replay all', replay, {
          class: 'primary',
          ...enabledIf(
            from || next || letters.some((letter) => !letter.replayed && !letter.discarded && !letter.inherited),
          ),
        }),
    );
    list.replaceChildren(
      letters.length ? recordList(letters, { note }) : empty('No dead letters are waiting.'),
      h(
        'footer',
        {},
        h(
          'span',
          {},
          'Kept in ',
          h('a', { href: href('topics', topic) }, topic),
          unattributed > 0 && `, with ${plural(unattributed, 'record')} of unknown origin`,
        ),
      ),
    );
  }

  /** @param {Position} [from] */
  async function load(from) {
    const request = ++latestRequest;
    const position = from ? `&partition=${from.partition}&offset=${digits(from.offset)}` : '';
    const page = await get(`${route}?limit=${PAGE_SIZE}&replayed=${withReplayed}${position}`, { signal }).catch(
      (error) => error,
    );
    if (request !== latestRequest) return;
    if (page instanceof Error) list.replaceChildren(errorCallout(page));
    else show(page, from);
  }

  await load();
  root.replaceChildren(card('Dead letters', list, controls));
}
