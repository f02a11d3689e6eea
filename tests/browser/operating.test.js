// Lifecycle, offsets, skipping, dead letters, topics, plugins and the keyboard.

import assert from 'node:assert/strict';
import {
  HOSTILE,
  configOf,
  eventually,
  feed,
  fileSink,
  generator,
  hasFocus,
  holds,
  linesOf,
  put,
  reaches,
  read,
  rest,
  scenario,
  shows,
} from './support.js';

const JSON_VALUES = {
  'value.converter': 'org.apache.kafka.connect.json.JsonConverter',
  'value.converter.schemas.enable': false,
};

scenario('a connector is paused, resumed, restarted, stopped and deleted', async (ui) => {
  await put('cycle', { 'connector.class': 'test.Recording', topics: 'cycle', file: 'cycle.calls' });
  const starts = () => linesOf('cycle.calls').filter((line) => JSON.parse(line).call === 'start').length;
  await ui.open('connectors', 'cycle');
  await shows(ui.heading, 'Idle');
  await ui.button('Pause').click();
  await shows(ui.heading, 'Paused');
  await ui.button('Resume').click();
  await reaches('cycle', 'RUNNING');
  const before = starts();
  await ui.button('Restart').click();
  await eventually(() => assert.ok(starts() > before));
  await ui.button('Stop').click();
  await shows(ui.heading, 'Stopped');
  await ui.button('Delete').click();
  await ui.agree('Cancel');
  assert.deepEqual(await read('connectors'), ['cycle']);
  await ui.button('Delete').click();
  await ui.agree('Delete');
  await shows(ui.main, 'There are no connectors yet');
});

scenario('what a deleted connector has left is named, and removed', async (ui) => {
  await put('tenant', { 'connector.class': 'test.Tenant', server: 'leases', lease: HOSTILE });
  await holds('leases', [`take ${HOSTILE}`]);
  await ui.open('connectors', 'tenant');
  await ui.button('Delete').click();
  await ui.agree('Delete');
  await shows(ui.region('Leftovers of tenant'), `The lease ${HOSTILE} on leases`);
  await ui.screenshot('leftovers');
  await ui.button('Remove').click();
  await ui.agree('Remove');
  await holds('leases', [`take ${HOSTILE}`, `drop ${HOSTILE}`]);
  await ui.region('Leftovers of tenant').waitFor({ state: 'detached' });
});

scenario('offsets are edited with all their digits, and reset', async (ui) => {
  await feed('moved', ['one']);
  await ui.open('connectors', 'moved-in', 'offsets');
  assert.ok(await ui.button('Edit offsets').isDisabled());
  await ui.button('Stop').click();
  await ui.button('Edit offsets').click();
  const text = ui.field('Offsets as JSON');
  const stored = await text.inputValue();
  await text.fill('{');
  await ui.button('Save offsets').click();
  await shows(ui.dialog.getByRole('alert'), 'JSON');
  await text.fill(stored.replace('"position": 4', '"position": 9007199254740993'));
  await ui.agree('Save offsets');
  await shows(ui.region('Offsets'), '9007199254740993');
  assert.match(await rest('GET', 'connectors/moved-in/offsets'), /"position":9007199254740993/);
  await ui.button('Reset offsets').click();
  await ui.agree('Reset offsets');
  await shows(ui.region('Offsets'), 'It has stored no offsets');
});

scenario(
  'a sink is rewound to a time',
  async (ui) => {
    await feed('rewound', ['one', 'two']);
    await put('rewound', fileSink('rewound'));
    await holds('rewound.out', ['one', 'two']);
    await ui.open('connectors', 'rewound', 'offsets');
    await ui.button('Rewind to a time').click();
    await ui.page.getByLabel('Time (').fill('2020-01-02T12:00');
    await shows(ui.dialog, '2020-01-02T03:00:00.000Z');
    await ui.screenshot('rewind');
    await ui.agree('Rewind');
    await shows(ui.region('Rewound to 2020-01-02 12:00:00'), /rewound\s+0\s+2\s+0/);
    await holds('rewound.out', ['one', 'two', 'one', 'two']);
  },
  { timezoneId: 'Asia/Tokyo' },
);

scenario(
  'a failed record is skipped, and replayed once the config is mended',
  async (ui) => {
    await feed('skipped', ['1', '{broken', '3']);
    await put('skipped', fileSink('skipped', JSON_VALUES));
    await ui.open('connectors', 'skipped');
    await shows(ui.region('Task 0 has failed'), /skipped, partition 0, offset 1[^]*value converter/);
    await ui.screenshot('failed');
    await ui.button('Skip the record').click();
    await ui.agree('Skip');
    await holds('skipped.out', ['1', '3']);

    await put('skipped', fileSink('skipped'));
    await ui.link('Dead letters').click();
    await shows(ui.region('Dead letters'), /\{broken[^]*not JSON[^]*offset 1/);
    await ui.screenshot('dead-letters');
    await shows(ui.heading, /Idle|Flowing/);
    await ui.button('Replay all').click();
    await ui.button('Replay').click();
    await shows(ui.dialog.getByRole('alert'), 'overwrite');
    await ui.field('Old records may overwrite newer data').check();
    await ui.agree('Replay');
    await holds('skipped.out', ['1', '3', '{broken']);
    await shows(ui.region('Dead letters'), 'No dead letters are waiting');
    await ui.field('Include replayed').check();
    await shows(ui.page.locator('.records'), 'replayed');
  },
  { expected: /status of 40[09]/ },
);

scenario(
  'a skip does not pass a record that its dialog did not show',
  async (ui) => {
    await feed('stale', ['{first', '{second']);
    await put('stale', fileSink('stale', JSON_VALUES));
    await ui.open('connectors', 'stale');
    await ui.button('Skip the record').click();
    await rest('POST', 'ferrule/v1/connectors/stale/skip');
    const failedOffset = async () =>
      (await read('ferrule/v1/connectors/stale/progress')).tasks[0].failed_record?.offset;
    await eventually(async () => assert.equal(await failedOffset(), 1));
    await ui.dialog.getByRole('button', { name: 'Skip', exact: true }).click();
    await shows(ui.dialog.getByRole('alert'), 'nothing was skipped');
    assert.equal(await failedOffset(), 1);
  },
  { expected: /status of 409/ },
);

scenario('a task that restarts by itself says when', async (ui) => {
  await feed('healing', ['{broken']);
  await put('healing', fileSink('healing', { ...JSON_VALUES, 'restart.failed.tasks': true }));
  await ui.open('connectors', 'healing');
  await shows(ui.main, /restarts by itself in \d/);
});

scenario("a topic's records are paged, and keep their digits", async (ui) => {
  await feed('paged', [
    ...Array.from({ length: 119 }, (_, number) => `line ${number}`),
    '{"id":9007199254740993,"price":1.10}',
  ]);
  await ui.open('topics');
  await ui.link('paged').click();
  const newest = ui.page.locator('summary').first();
  await newest.click();
  await shows(ui.page.locator('pre'), /"id": 9007199254740993,\s+"price": 1\.10/);
  await ui.screenshot('topic');
  await ui.button('Older').click();
  await shows(newest, 'line 69');
  await ui.field('From offset').fill('3');
  await ui.button('Show').click();
  await shows(newest, 'line 52');
  await ui.button('Newer').click();
  await shows(newest, 'line 102');
});

scenario('plugins show their files, keys and grants', async (ui) => {
  await put('granted', fileSink('granted'));
  await ui.open('plugins');
  await shows(ui.region('Files'), /page\.wasm\s+(127\.0\.0\.1:\d+\s+)?failed\s+it is not WebAssembly/);
  await ui.screenshot('plugins');
  await ui.link('FileStreamSinkConnector').click();
  await shows(ui.region('What it can be granted'), 'Write the path in file');
  await shows(ui.row('granted'), /Write .*granted\.out/);
  await ui.screenshot('plugin');
  await ui.link('granted').click();
  await shows(ui.region('Sandbox grants'), /Write .*granted\.out/);
  await ui.open('plugins', 'org.apache.kafka.connect.transforms.MaskField$Value');
  await shows(ui.region('Keys'), 'The fields to mask');
});

scenario('a connector is created, paused and deleted by keyboard alone', async (ui) => {
  const { keyboard } = ui.page;
  async function tabTo(locator) {
    await locator.waitFor();
    for (let presses = 0; !(await locator.evaluate((element) => element === document.activeElement)); presses++) {
      assert.ok(presses < 40, `Tab does not reach ${locator}`);
      await keyboard.press('Tab');
    }
    assert.equal(await locator.evaluate((element) => getComputedStyle(element).outlineStyle), 'solid');
  }
  async function press(locator) {
    await tabTo(locator);
    await keyboard.press('Enter');
  }

  await ui.open();
  await press(ui.button('Skip to the content'));
  await press(ui.link('New connector'));
  await ui.field('Search plugins').waitFor();
  await keyboard.type('/datagen');
  await press(ui.page.getByRole('link', { name: 'Datagen' }));
  for (const key of ['name', 'topic']) {
    await tabTo(ui.field(key));
    await keyboard.type('typed');
  }
  await shows(ui.review, 'Valid');
  await press(ui.button('Create'));
  await press(ui.button('Pause'));
  await shows(ui.heading, 'Paused');
  await hasFocus(ui.button('Resume'));
  assert.deepEqual(await configOf('typed'), { name: 'typed', ...generator('typed') });

  await press(ui.button('Delete'));
  await hasFocus(ui.button('Cancel'));
  await keyboard.press('Escape');
  await hasFocus(ui.button('Delete'));
  await ui.dialog.waitFor({ state: 'detached' });
  await keyboard.press('Enter');
  await press(ui.dialog.getByRole('button', { name: 'Delete' }));
  await shows(ui.notices, 'Deleted typed');
});
