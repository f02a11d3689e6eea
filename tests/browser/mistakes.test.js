// Mistakes in a form, and records that are hard to show.

import assert from 'node:assert/strict';
import { appendFileSync } from 'node:fs';
import { configOf, eventually, fileSink, generator, inFolder, put, read, scenario, shows } from './support.js';

const STANDARD = 'org.apache.kafka.connect.transforms';
const MASKED = {
  transforms: 'mask',
  'transforms.mask.type': `${STANDARD}.MaskField$Value`,
  'transforms.mask.fields': 'name',
};

async function paste(ui, json) {
  await ui.field('Config as JSON').fill(JSON.stringify(json));
}

/** Sends the lines to one partition of the topic, or spreads them over both. */
async function produce(topic, lines, more) {
  appendFileSync(inFolder(topic), lines.map((line) => `${line}\n`).join(''));
  await put(topic, { 'connector.class': 'FileStreamSource', file: topic, topic, ...more });
  await eventually(async () => {
    const { partitions } = await read(`ferrule/v1/topics/${topic}/records?limit=0`);
    assert.equal(partitions[0].end_offset + partitions[1].end_offset, lines.length);
  });
}

scenario('keys that do nothing, and names that cannot work, are pointed out', async (ui) => {
  await ui.open('paste');
  for (const key of [
    'producer.overide.linger.ms',
    'consumer.override.auto.ofset.reset',
    'errors.deadletter.topic.name',
  ]) {
    await paste(ui, { name: 'n', ...fileSink('t', { [key]: '5' }) });
    await shows(ui.review.locator('.findings'), key);
  }
  await paste(ui, { name: 'n', config: fileSink('t'), 'tasks.max': '2' });
  await shows(ui.review, 'tasks.max stands beside the config');
  await paste(ui, { name: 'n', ...generator('my orders') });
  await shows(ui.review, 'is not a topic name');
  await paste(ui, { name: 'n ', ...generator('t') });
  await shows(ui.review, 'must not begin or end with a space');
  await paste(ui, { name: '..', ...generator('t') });
  await shows(ui.review, 'cannot address');
});

scenario("a transform's settings follow its alias, and go with its type", async (ui) => {
  await put('steps', generator('steps', { count: 0, ...MASKED }));
  await ui.open('connectors', 'steps', 'edit');
  await ui.field('transforms').fill('');
  await ui.field('transforms').pressSequentially('hide');
  assert.equal(await ui.field('transforms.hide.fields').inputValue(), 'name');
  await ui.field('transforms.hide.type').selectOption(`${STANDARD}.Flatten$Value`);
  await ui.button('Save').click();
  await shows(ui.notices, 'Saved steps');
  const keys = Object.keys(await configOf('steps')).filter((key) => key.startsWith('transforms.'));
  assert.deepEqual(keys, ['transforms.hide.type']);
});

scenario('a preview takes plain samples, shows the step that fails, and says when it is old', async (ui) => {
  await ui.open('paste');
  await paste(ui, { name: 'n', ...fileSink('t', { 'value.converter': 'JsonConverter', ...MASKED }) });
  await ui.button('Run the preview').click();
  await shows(ui.field('Sample 1'), '"name": ""');

  const aliases = ['a', 'b', 'c', 'd', 'e'];
  const steps = Object.fromEntries(aliases.map((alias) => [`transforms.${alias}.type`, `${STANDARD}.Flatten$Value`]));
  const failing = { 'transforms.e.type': `${STANDARD}.Cast$Value`, 'transforms.e.spec': 'id:int8' };
  await paste(ui, { name: 'n', ...generator('t', { transforms: aliases.join(), ...steps, ...failing }) });
  await shows(ui.region('Transform preview'), 'from before your last edit');
  await ui.field('Sample records as JSON').fill('{"id": "x"}');
  await ui.button('Run the preview').click();
  const { x, width } = await ui.page.locator('.steps .failed').boundingBox();
  assert.ok(x + width <= 1280);
  assert.doesNotMatch(await ui.region('Transform preview').innerText(), /before your last edit/);

  const unwrap = { transforms: 'a', 'transforms.a.type': 'io.debezium.transforms.ExtractNewRecordState' };
  await paste(ui, { name: 'n', ...generator('t', unwrap) });
  await ui.button('Run the preview').click();
  await shows(ui.region('Transform preview'), 'works on change events with their schema');
});

scenario('the picker tells its plugins apart, and keeps its search', async (ui) => {
  await ui.open('new');
  await ui.field('Search plugins').fill('jdbc');
  await shows(ui.region('Sinks'), /JdbcSink \(confluent\)\s+Writes flat[^]*JdbcSink \(debezium\)\s+Applies change/);
  await ui.page.getByRole('link', { name: 'JdbcSink (debezium)' }).click();
  await ui.field('name').waitFor();
  await ui.page.goBack();
  assert.equal(await ui.field('Search plugins').inputValue(), 'jdbc');
});

scenario(
  "no column is cut off at a phone's width",
  async (ui) => {
    await put('a-connector-with-quite-a-long-name', generator('phone', { rate: 1234 }));
    for (const address of [
      ['connectors'],
      ['connectors', 'a-connector-with-quite-a-long-name'],
      ['topics'],
      ['plugins'],
    ]) {
      await ui.open(...address);
      await ui.page.locator('.scroll td').first().waitFor();
      await ui.screenshot(`phone ${address.length} ${address[0]}`);
      const isCut = (all) => all.some((element) => element.scrollWidth > element.clientWidth);
      assert.equal(await ui.page.locator('.scroll').evaluateAll(isCut), false, address.join('/'));
    }
  },
  { viewport: { width: 390, height: 800 } },
);

scenario('binary is shown in hex, and JSON and headers as they are', async (ui) => {
  const header = `{"schema":null,"payload":"${'h'.repeat(300)}"}`;
  const withHeader = {
    transforms: 'h',
    'transforms.h.type': `${STANDARD}.InsertHeader`,
    'transforms.h.header': 'note',
    'transforms.h.value.literal': `x${header}`,
  };
  await produce('odd', ['\0\0\0\0\0\0\0A', '{"a":1,"a":2}'], withHeader);
  await ui.open('topics', 'odd');
  await shows(ui.main, '00 00 00 00 00 00 00 41');
  await ui.page.locator('summary', { hasText: '"a":2' }).click();
  await shows(ui.main, /"a": 1,\s+"a": 2/);
  await shows(ui.main, header);
  await ui.page.getByLabel('Format').selectOption('Hex');
  await shows(ui.main, '7b 22 61 22');
});

scenario('the latest of large records are shown, and each partition from an offset', async (ui) => {
  await produce('large', Array(120).fill('x'.repeat(600_000)), { 'batch.size': 1 });
  const { partitions } = await read('ferrule/v1/topics/large/records?limit=0');
  const cells = (column) => ui.page.locator(`summary > :nth-child(${column})`).allInnerTexts();
  await ui.open('topics', 'large');
  await ui.page.getByLabel('Partition').selectOption('0');
  await eventually(async () => {
    assert.deepEqual([...new Set(await cells(1))], ['0']);
    assert.equal((await cells(2))[0], String(partitions[0].end_offset - 1));
  });
  await ui.page.getByLabel('Partition').selectOption('');
  await ui.page.getByLabel('From offset').fill('10');
  await ui.button('Show').click();
  await eventually(async () => assert.equal((await cells(2)).filter((offset) => offset === '10').length, 2));
});
