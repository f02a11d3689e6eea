// A sink's consumer group, and the identities and partition counts of its topics.

import * as host from 'ferrule:plugin/subscription@0.1.0';

/** Returns the connector's consumer group, also during `alterOffsets`. Outside a sink it returns null. */
export function group() {
  return host.group() ?? null;
}

/**
 * Returns an opaque text that changes if the topic is created again, or null if the broker gives none.
 * @param {string} topic
 */
export function topicIdentity(topic) {
  return host.topicIdentity(topic) ?? null;
}

/**
 * Returns the number of the topic's partitions, or null if the task does not read the topic.
 * @param {string} topic
 */
export function partitionCount(topic) {
  return host.partitionCount(topic) ?? null;
}
