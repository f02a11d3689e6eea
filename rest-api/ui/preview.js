// Sample records after each converter and transform of a config.

import { get, path, send } from './api.js';
import { splitList } from './definitions.js';
import { h, patch } from './dom.js';
import { shorten } from './format.js';
import { isObject, parseExact, pretty } from './json.js';
import { button, card, code, errorCallout, muted } from './widgets.js';

/** @import {Config, PreviewRecord, PreviewStep, TopicPage} from './types.js' */

const TAKEN_RECORDS = 3;
const MAX_SAMPLES = 20;
const MAX_SHOWN = 20_000;
const RECORD_MEMBERS = ['topic', 'partition', 'offset', 'timestamp', 'key', 'value', 'headers'];
const FIELDS = [
  { field: 'id', type: 'int32' },
  { field: 'name', type: 'string' },
];
/** A sink's JSON converter wants a schema by default, and a source's records have one. */
const FIRST_SAMPLE = [
  { key: null, value: { schema: { type: 'struct', fields: FIELDS }, payload: { id: 1, name: 'Ada' } } },
];

/**
 * JSON that is not in the form of a record is taken for a record's value.
 * @param {unknown} sample
 */
function asRecord(sample) {
  const isRecord = isObject(sample) && Object.keys(sample).every((member) => RECORD_MEMBERS.includes(member));
  return isRecord ? sample : { value: sample };
}

/**
 * Debezium's transforms pass on a record that has no schema, which a capture connector never makes.
 * @type {(config: Config, records: Record<string, unknown>[]) => void}
 */
function requireSchemas(config, records) {
  const isSource = !config.topics && !config['topics.regex'];
  const alias = splitList(config.transforms).find((one) => config[`transforms.${one}.type`]?.includes('debezium'));
  const lacksSchema = records.some(({ value }) => isObject(value) && !(isObject(value.schema) && 'payload' in value));
  if (isSource && alias && lacksSchema) {
    throw new Error(
      `transforms.${alias} works on change events with their schema. Write each value as {"schema": …, "payload": …}.`,
    );
  }
}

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

/**
 * Call the returned `update` when the config may have changed.
 * @param {() => Config} currentConfig It throws while there is none.
 */
export function previewPanel(currentConfig) {
  const samples = h('textarea', { rows: 6, spellcheck: 'false', oninput: update });
  const outdated = h('p', { class: 'warning', role: 'status' });
  /** @type {string | null} The config and the samples that the shown result is of. */
  let previewed = null;
  samples.value = pretty(FIRST_SAMPLE);
  const results = h('div', { class: 'stack', 'aria-live': 'polite' });

  function input() {
    try {
      return JSON.stringify([currentConfig(), samples.value]);
    } catch {
      return '';
    }
  }

  function update() {
    const isOutdated = previewed !== null && previewed !== input();
    patch(outdated, isOutdated && 'This result is from before your last edit. Run the preview again.');
  }

  async function run() {
    const requested = input();
    try {
      const records = [parseExact(samples.value)].flat().map(asRecord);
      requireSchemas(currentConfig(), records);
      if (records.length > MAX_SAMPLES) throw new Error(`The console previews up to ${MAX_SAMPLES} records at once.`);
      /** @type {{records: {steps: PreviewStep[]}[]}} */
      const answer = await send('POST', 'ferrule/v1/preview', { config: currentConfig(), records });
      patch(
        results,
        answer.records.map(({ steps }, index) =>
          h('ol', { class: 'steps', 'aria-label': `Sample ${index + 1}` }, steps.map(showStep)),
        ),
      );
      (results.querySelector('.failed') ?? results).scrollIntoView({ block: 'nearest' });
    } catch (error) {
      patch(results, errorCallout(error));
    }
    previewed = requested;
    update();
  }

  async function take() {
    samples.value = pretty(await latestRecords(currentConfig()));
    await run();
  }

  const element = card(
    'Transform preview',
    h(
      'div',
      { class: 'stack padded' },
      h('label', { class: 'stacked' }, 'Sample records as JSON', samples),
      h('div', { class: 'actions' }, button('Run the preview', run), button('Take records from the topic', take)),
      outdated,
      results,
    ),
    muted('Nothing is written.'),
  );
  return { element, update };
}

/** @type {import('./connector-page.js').Tab} */
export async function previewTab({ root, signal }, name) {
  const config = await get(path`connectors/${name}/config`, { signal });
  root.replaceChildren(previewPanel(() => config).element);
}
