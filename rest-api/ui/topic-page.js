// The records of one topic, the newest first.

import { get, path } from './api.js';
import { h, patch } from './dom.js';
import { plural } from './format.js';
import { digits } from './json.js';
import { recordList } from './records.js';
import { button, empty, enabledIf, errorCallout, muted, pageHeading } from './widgets.js';

/** @import {Int64, TopicPage} from './types.js' */

const PAGE_SIZE = 50;
const MAX_RECORDS = 1000;

/** @param {Int64} offset */
const toBigInt = (offset) => BigInt(digits(offset));

/** @type {import('./router.js').Page} */
export async function topicPage({ root, signal }, topic) {
  const route = path`ferrule/v1/topics/${topic}/records`;
  /** @type {TopicPage} */
  const { partitions } = await get(`${route}?offset=-1&limit=1`, { signal });
  const options = partitions.map(({ partition }) => h('option', {}, partition));
  const partition = h(
    'select',
    { onchange: () => jump('') },
    partitions.length > 1 && h('option', { value: '' }, 'All'),
    options,
  );
  const offset = h('input', { inputmode: 'numeric', pattern: '[0-9]{1,19}', placeholder: 'latest', size: 14 });
  const pager = h('div', { class: 'actions' });
  const list = h('div');
  let latestRequest = 0;

  /** @param {bigint | ''} from */
  function jump(from) {
    offset.value = String(from);
    return load();
  }

  function query() {
    if (partition.value) return `partition=${partition.value}&offset=${offset.value || -PAGE_SIZE}&limit=${PAGE_SIZE}`;
    if (offset.value) return `offset=${offset.value}&limit=${PAGE_SIZE}`;
    // The worker reads one partition after another, so each gets a share of the page.
    const share = Math.ceil(PAGE_SIZE / partitions.length);
    return `offset=${-share}&limit=${Math.min(share * partitions.length, MAX_RECORDS)}`;
  }

  /** @param {TopicPage} page */
  function showPager({ partitions: all, records }) {
    const bounds = all.find((one) => String(one.partition) === partition.value);
    if (!bounds) return patch(pager, muted('Choose a partition to page through it.'));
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
    const page = await get(`${route}?${query()}`, { signal }).catch((error) => error);
    if (request !== latestRequest) return;
    if (page instanceof Error) return list.replaceChildren(errorCallout(page));
    showPager(page);
    const records = page.records.toReversed();
    if (!partition.value) records.sort((a, b) => (b.timestamp ?? 0) - (a.timestamp ?? 0));
    list.replaceChildren(records.length ? recordList(records) : empty('There are no records here.'));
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
  );
  root.replaceChildren(
    pageHeading(topic, muted(plural(partitions.length, 'partition'))),
    h('div', { class: 'card' }, h('header', {}, form, pager), list),
  );
}
