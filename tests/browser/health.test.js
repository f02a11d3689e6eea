// Health states that would take minutes to produce on a real worker.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { hasWork, judgeConnector, judgeTask } from '../../rest-api/ui/health.js';

const NOW = 1_000_000;
const quiet = { id: 0, state: 'RUNNING', cause: null, counters: {}, last_progress: NOW - 60_000 };
const healthOf = (more, stuckMs = 0) => judgeTask({ ...quiet, ...more }, stuckMs, NOW).health;

test('work without progress is a stall after 30 s', () => {
  assert.equal(healthOf({ waiting_on: 'sink' }, 29_000), 'flowing');
  assert.deepEqual(judgeTask({ ...quiet, waiting_on: 'sink' }, 45_000, NOW), {
    health: 'stalled',
    reason: 'Waiting for the sink, with no progress for 45 s',
  });
});

test('waiting for data is no work, except in a snapshot', () => {
  for (const wait of ['source', 'records', 'partitions', 'rate_limit'])
    assert.ok(!hasWork({ ...quiet, waiting_on: wait }));
  assert.ok(hasWork({ ...quiet, waiting_on: 'source', parts: [{ state: 'running' }] }));
});

test("Kafka's error is a stall only once nothing moves", () => {
  const troubled = { waiting_on: 'records', cause: 'Connection refused' };
  assert.equal(healthOf(troubled), 'stalled');
  assert.equal(healthOf({ ...troubled, last_progress: NOW, rates: { records_read: 1 } }), 'flowing');
});

test('a task whose worker is silent is stalled, and one that runs nowhere is starting', () => {
  assert.equal(healthOf({ counters: undefined }), 'stalled');
  assert.equal(healthOf({ counters: undefined, state: 'UNASSIGNED' }), 'starting');
});

test('a task that cannot keep up says what holds it back, and so does its connector', () => {
  const busy = { ...quiet, rates: { records_read: 1 } };
  const tasks = [busy, { ...busy, bottleneck: 'target' }].map((task) => judgeTask(task, 0, NOW));
  assert.deepEqual(judgeConnector({ state: 'RUNNING' }, tasks), {
    health: 'flowing',
    reason: 'Held back by its target system',
  });
});

test('a connector is as bad as its worst task', () => {
  const tasks = ['idle', 'stalled', 'flowing'].map((health) => ({ health, reason: '' }));
  assert.equal(judgeConnector({ state: 'RUNNING' }, tasks).health, 'stalled');
});
