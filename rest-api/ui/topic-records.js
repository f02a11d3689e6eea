// Fetches a page of a topic's records, and decodes them.

import { get, path, send } from './api.js';
import { digits } from './json.js';

/** @import {Int64, PreviewStep, TopicPage, TopicRecord} from './types.js' */

export const PAGE_SIZE = 50;
/** Each partition takes a request of its own. */
export const MAX_PARTITIONS = 64;

/** @param {Int64} offset */
export const toBigInt = (offset) => BigInt(digits(offset));

/**
 * With no `from`, a page has the latest records. With `decodes`, the worker asks its registries for their schemas.
 * @typedef {{topic: string, from: string, decodes: boolean, signal: AbortSignal}} PageRequest
 */

/**
 * A page ends early if its records are large. So for the latest, this reads on until it has reached the end.
 * @type {(request: PageRequest, partition: number, limit: number) => Promise<TopicPage>}
 */
async function fetchPartition({ topic, from, decodes, signal }, partition, limit) {
  /** @type {(offset: string | number | bigint) => Promise<TopicPage>} */
  const fetchFrom = (offset) =>
    get(
      path`ferrule/v1/topics/${topic}/records?partition=${partition}&offset=${String(offset)}&limit=${limit}&decode=${String(decodes)}`,
      {
        signal,
      },
    );
  const page = await fetchFrom(from || -limit);
  const end = toBigInt(page.partitions[0].end_offset);
  let added = page.records;
  while (!from && added.length) {
    const next = toBigInt(added[added.length - 1].offset) + 1n;
    added = next < end ? (await fetchFrom(next)).records : [];
    page.records = [...page.records, ...added].slice(-limit);
  }
  return page;
}

/**
 * Each of the partitions gets a share of the page.
 * @type {(request: PageRequest, partitions: number[]) => Promise<TopicPage>}
 */
export async function fetchPage(request, partitions) {
  const share = Math.ceil(PAGE_SIZE / partitions.length);
  const pages = await Promise.all(
    partitions.slice(0, MAX_PARTITIONS).map((partition) => fetchPartition(request, partition, share)),
  );
  return {
    partitions: pages.flatMap((page) => page.partitions),
    records: pages.flatMap((page) => page.records),
    decode_error: pages.find((page) => page.decode_error)?.decode_error,
  };
}

/**
 * Replaces each key and value with the JSON of what a connector's converters read in it, as for a converter plugin.
 * @type {(topic: string, records: TopicRecord[], connector: string) => Promise<TopicRecord[]>}
 */
export async function decode(topic, records, connector) {
  const own = Object.entries(await get(path`connectors/${connector}/config`));
  const config = { ...Object.fromEntries(own.filter(([key]) => /^(key|value)\.converter/.test(key))), topics: topic };
  const samples = records.map(({ key, value }) => ({ key, value }));
  /** @type {{records: {steps: PreviewStep[]}[]}} */
  const answer = await send('POST', 'ferrule/v1/preview', { config, records: samples });
  /** @param {unknown} decoded */
  const asText = (decoded) => (decoded === null ? null : JSON.stringify(decoded));
  return records.map((record, index) => {
    const [step] = answer.records[index].steps;
    if (step.error) throw new Error(`Offset ${digits(record.offset)} cannot be decoded: ${step.error}`);
    return { ...record, key: asText(step.records[0].key), value: asText(step.records[0].value) };
  });
}
