// Sample records after each converter and transform of a config.

import { get, path, send } from './api.js';
import { splitList } from './definitions.js';
import { h, patch } from './dom.js';
import { shorten } from './format.js';
import { parseExact, pretty } from './json.js';
import { button, card, code, errorCallout, muted } from './widgets.js';

/** @import {Config, PreviewRecord, PreviewStep, TopicPage} from './types.js' */

const TAKEN_RECORDS = 3;
const MAX_SAMPLES = 20;
const MAX_SHOWN = 20_000;
const FIRST_SAMPLE = [{ key: null, value: { id: 1, name: 'Ada' } }];

/** @param {PreviewRecord} record */
const showRecord = ({ topic, key, value, headers }) =>
  h('pre', {}, shorten(pretty({ topic, key, value, ...(headers.length > 0 && { headers }) }), MAX_SHOWN));

/** @param {PreviewStep} step */
function showStep({ step, records, error }) {
  const heading = h('h3', {}, code(step));
  if (error) return h('li', {}, heading, h('p', { class: 'callout failed' }, error));
  return h('li', {}, heading, records.length ? records.slice(0, MAX_SAMPLES).map(showRecord) : muted('Filtered out'));
}

/** @param {Config} config */
async function latestRecords(config) {
  const [topic] = splitList(config.topics);
  if (!topic) throw new Error('Records can be taken only for a sink that names its topics.');
  /** @type {TopicPage} */
  const { records } = await get(
    path`ferrule/v1/topics/${topic}/records?offset=${-TAKEN_RECORDS}&limit=${TAKEN_RECORDS}`,
  );
  if (!records.length) throw new Error(`The topic ${topic} is empty.`);
  return records.map((record) => ({ topic, ...record }));
}

/** @param {() => Config} currentConfig */
export function previewPanel(currentConfig) {
  const samples = h('textarea', { rows: 6, spellcheck: 'false' });
  samples.value = pretty(FIRST_SAMPLE);
  const results = h('div', { class: 'stack', 'aria-live': 'polite' });

  async function run() {
    try {
      const records = [parseExact(samples.value)].flat();
      if (records.length > MAX_SAMPLES) throw new Error(`The console previews up to ${MAX_SAMPLES} records at once.`);
      /** @type {{records: {steps: PreviewStep[]}[]}} */
      const answer = await send('POST', 'ferrule/v1/preview', { config: currentConfig(), records });
      patch(
        results,
        answer.records.map(({ steps }, index) =>
          h('ol', { class: 'steps', 'aria-label': `Sample ${index + 1}` }, steps.map(showStep)),
        ),
      );
      results.scrollIntoView({ block: 'nearest' });
    } catch (error) {
      patch(results, errorCallout(error));
    }
  }

  async function take() {
    samples.value = pretty(await latestRecords(currentConfig()));
    await run();
  }

  return card(
    'Transform preview',
    h(
      'div',
      { class: 'stack padded' },
      h('label', { class: 'stacked' }, 'Sample records as JSON', samples),
      h('div', { class: 'actions' }, button('Run the preview', run), button('Take records from the topic', take)),
      results,
    ),
    muted('Nothing is written.'),
  );
}

/** @type {import('./connector-page.js').Tab} */
export async function previewTab({ root, signal }, name) {
  const config = await get(path`connectors/${name}/config`, { signal });
  root.replaceChildren(previewPanel(() => config));
}
