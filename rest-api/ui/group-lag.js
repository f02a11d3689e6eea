// The lag of a sink whose tasks do not run, from its committed offsets.

import { ApiError, get, path } from './api.js';
import { digits } from './json.js';
import { toBigInt } from './topic-records.js';

/** @import {OffsetEntry, PartitionLag, TopicPage} from './types.js' */

/** Each topic takes a request of its own. */
const MAX_TOPICS = 20;

/** @type {(sink: string, signal: AbortSignal) => Promise<PartitionLag[]>} */
export async function groupLag(sink, signal) {
  /** @type {{offsets: OffsetEntry[]}} */
  const { offsets } = await get(path`connectors/${sink}/offsets`, { signal });
  const byTopic = Map.groupBy(offsets, ({ partition }) => String(partition.kafka_topic));

  /** @type {(entry: [string, OffsetEntry[]]) => Promise<PartitionLag[]>} */
  async function lagOf([topic, entries]) {
    /** @type {Pick<TopicPage, 'partitions'>} */
    const { partitions } = await get(path`ferrule/v1/topics/${topic}/records?limit=0`, { signal }).catch((error) => {
      if (error instanceof ApiError && error.status === 404) return { partitions: [] };
      throw error;
    });
    return partitions.flatMap(({ partition, end_offset: end }) => {
      const committed = entries.find((entry) => entry.partition.kafka_partition === partition)?.offset?.kafka_offset;
      if (committed === undefined) return [];
      return [{ topic, partition, records: Number(toBigInt(end) - BigInt(digits(committed))) }];
    });
  }

  return (await Promise.all([...byTopic].slice(0, MAX_TOPICS).map(lagOf))).flat();
}
