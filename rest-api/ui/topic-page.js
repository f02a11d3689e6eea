// The records of one topic, the newest first.

import { get, path } from './api.js';
import { h, patch } from './dom.js';
import { plural } from './format.js';
import { recordList } from './records.js';
import { isAdmin } from './session.js';
import { MAX_PARTITIONS, PAGE_SIZE, decode, fetchPage, toBigInt } from './topic-records.js';
import { button, empty, enabledIf, errorCallout, muted, pageHeading } from './widgets.js';

/** @import {TopicPage} from './types.js' */

/** In the choice of a format, this comes before the name of a connector whose converters decode the records. */
const DECODED = 'as ';

/** @type {import('./router.js').Page} */
export async function topicPage({ root, signal }, topic) {
  /** @type {TopicPage} */
  const { partitions } = await get(path`ferrule/v1/topics/${topic}/records?limit=0`, { signal });
  /** @type {string[]} */
  const connectors = isAdmin() ? await get('connectors', { signal }) : [];
  const options = partitions.map(({ partition }) => h('option', {}, partition));
  const partition = h(
    'select',
    { onchange: () => jump('') },
    partitions.length > 1 && h('option', { value: '' }, 'All'),
    options,
  );
  const offset = h('input', { inputmode: 'numeric', pattern: '[0-9]{1,19}', placeholder: 'latest', size: 14 });
  const format = h(
    'select',
    { onchange: () => load() },
    h('option', { value: 'auto' }, 'Automatic'),
    h('option', { value: 'text' }, 'Text'),
    h('option', { value: 'hex' }, 'Hex'),
    connectors.sort().map((name) => h('option', { value: DECODED + name }, `Decoded by ${name}`)),
  );
  const pager = h('div', { class: 'actions' });
  const list = h('div');
  let latestRequest = 0;

  /** @param {bigint | ''} from */
  function jump(from) {
    offset.value = String(from);
    return load();
  }

  async function fetchChosen() {
    const chosen = partition.value ? [Number(partition.value)] : partitions.map((one) => one.partition);
    const page = await fetchPage({ topic, from: offset.value, decodes: format.value === 'auto', signal }, chosen);
    if (!format.value.startsWith(DECODED)) return page;
    return { ...page, records: await decode(topic, page.records, format.value.slice(DECODED.length)) };
  }

  /** @param {TopicPage} page */
  function showPager({ partitions: all, records }) {
    const bounds = all.find((one) => String(one.partition) === partition.value);
    const some = partitions.length > MAX_PARTITIONS && `These are from the first ${MAX_PARTITIONS} partitions. `;
    if (!bounds) return patch(pager, muted(some, 'Choose a partition to page through it.'));
    const start = toBigInt(bounds.start_offset);
    const end = toBigInt(bounds.end_offset);
    const first = records.length ? toBigInt(records[0].offset) : end;
    const next = records.length ? toBigInt(records[records.length - 1].offset) + 1n : end;
    // Paging back starts from the offset that was asked for, so that it can cross a range that compaction emptied.
    const asked = offset.value ? BigInt(offset.value) : end - BigInt(PAGE_SIZE);
    const older = (asked < first ? asked : first) - BigInt(PAGE_SIZE);
    return patch(
      pager,
      muted(end > start ? `Offsets ${start} to ${end - 1n}` : ''),
      button('Older', () => jump(older > start ? older : start), enabledIf(older + BigInt(PAGE_SIZE) > start)),
      button('Newer', () => jump(next), enabledIf(next < end)),
      button('Latest', () => jump('')),
    );
  }

  /** @returns {Promise<void>} */
  async function load() {
    const request = ++latestRequest;
    /** @type {TopicPage | Error} */
    const page = await fetchChosen().catch((error) => error);
    if (request !== latestRequest) return;
    if (page instanceof Error) return list.replaceChildren(errorCallout(page));
    showPager(page);
    const records = page.records.toReversed();
    if (!partition.value) records.sort((a, b) => (b.timestamp ?? 0) - (a.timestamp ?? 0));
    const shownAs = format.value === 'text' || format.value === 'hex' ? format.value : 'auto';
    list.replaceChildren(
      page.decode_error ? h('p', { class: 'callout' }, `Some records are not decoded: ${page.decode_error}`) : '',
      records.length ? recordList(records, { format: shownAs }) : empty('There are no records here.'),
    );
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    return load();
  }

  await load();
  const form = h(
    'form',
    { class: 'actions', onsubmit },
    h('label', {}, 'Partition ', partition),
    h('label', {}, 'From offset ', offset),
    h('button', {}, 'Show'),
    h('label', {}, 'Format ', format),
  );
  root.replaceChildren(
    pageHeading(topic, muted(plural(partitions.length, 'partition'))),
    h('div', { class: 'card' }, h('header', {}, form, pager), list),
  );
}
