// The form, pasted JSON, previews and history.

import assert from 'node:assert/strict';
import { configOf, eventually, feed, generator, hasFocus, put, read, rest, scenario, shows } from './support.js';

const MASK = 'org.apache.kafka.connect.transforms.MaskField$Value';

scenario('the form is validated as it is typed in, and says what would be granted', async (ui) => {
  await ui.open();
  await ui.link('New connector').click();
  await ui.page.getByRole('link', { name: 'FileStreamSource' }).click();
  await ui.button('Create').click();
  await hasFocus(ui.field('name'));
  await shows(ui.review, /needs a name[^]*topic/);
  await ui.field('name').fill('lines');
  await ui.field('topic').fill('lines');
  await ui.field('file').fill('lines.txt');
  await ui.field('tasks.max').pressSequentially('many');
  await shows(ui.page.locator('.field', { has: ui.field('tasks.max') }), /many/);
  assert.equal(await ui.field('tasks.max').getAttribute('aria-invalid'), 'true');
  await hasFocus(ui.field('tasks.max'));
  await ui.screenshot('form');
  await ui.field('tasks.max').fill('');
  await shows(ui.review, /Valid[^]*Read .*lines\.txt/);
  await ui.button('Create').click();
  await shows(ui.region('Tasks'), 'Idle');
  const className = 'org.apache.kafka.connect.file.FileStreamSourceConnector';
  assert.deepEqual(await configOf('lines'), {
    'connector.class': className,
    name: 'lines',
    topic: 'lines',
    file: 'lines.txt',
  });
});

scenario('pasted JSON may be flat or wrapped, and its numbers keep their digits', async (ui) => {
  await ui.open('paste');
  const text = ui.field('Config as JSON');
  await text.fill('{"name": ');
  await shows(ui.review, 'This is not JSON');
  await text.fill(JSON.stringify({ name: 'lines', ...generator('t') }));
  await shows(ui.review, 'A connector of this name exists');
  await text.fill(
    '{"name": "pasted", "config": {"connector.class": "Datagen", "topic": "t", "count": 9007199254740993}}',
  );
  await shows(ui.review, 'Valid');
  await ui.button('Form').click();
  assert.equal(await ui.field('count').inputValue(), '9007199254740993');
  await ui.button('Create').click();
  await shows(ui.notices, 'Created pasted');
  assert.equal((await configOf('pasted')).count, '9007199254740993');
});

scenario('old offsets and a mistyped key are warned of', async (ui) => {
  await put('again', generator('again'));
  await eventually(async () => assert.equal((await read('connectors/again/offsets')).offsets.length, 1));
  await rest('DELETE', 'connectors/again');
  await ui.open('paste');
  await ui.field('Config as JSON').fill(JSON.stringify({ name: 'again', ...generator('again', { 'task.max': '2' }) }));
  await shows(ui.review, /did you mean.*tasks\.max/i);
  await ui.button('Create').click();
  await shows(ui.dialog, /offsets/);
  await ui.agree('Create');
  await shows(ui.notices, 'Created again');
});

scenario('a transform is added in the form, and previewed before it is saved', async (ui) => {
  await put('masked', generator('masked', { count: 0 }));
  await ui.open('connectors', 'masked', 'edit');
  await ui.page.getByRole('heading', { name: 'Transforms' }).click();
  await ui.field('New transform').selectOption(MASK);
  await ui.button('Add the transform').click();
  await ui.field('transforms.maskField.fields').fill('ssn');
  await shows(ui.review, /Valid[^]*transforms\.maskField\.fields ssn/);
  await ui.field('Sample records as JSON').fill('{"value": {"id": 9007199254740993, "ssn": "123"}}');
  await ui.button('Run the preview').click();
  await shows(ui.page.locator('.steps li').nth(1), /transforms\.maskField[^]*9007199254740993[^]*"ssn": ""/);
  await ui.screenshot('preview');
  await ui.button('Save').click();
  await shows(ui.notices, 'Saved masked');
  assert.equal((await configOf('masked'))['transforms.maskField.type'], MASK);

  await ui.link('Edit').click();
  await ui.button('Remove maskField').click();
  await ui.field('Search settings').fill('tolerance');
  await ui.field('errors.tolerance').selectOption('all');
  await ui.button('Save').click();
  const plain = { name: 'masked', ...generator('masked', { count: '0', 'errors.tolerance': 'all' }) };
  await eventually(async () => assert.deepEqual(await configOf('masked'), plain));
});

scenario("a sink's preview takes records from its topic", async (ui) => {
  await feed('people', ['{"ssn": "123"}', 'not JSON']);
  const converter = {
    'value.converter': 'org.apache.kafka.connect.json.JsonConverter',
    'value.converter.schemas.enable': false,
  };
  const transform = { transforms: 'mask', 'transforms.mask.type': MASK, 'transforms.mask.fields': 'ssn' };
  await put('people', {
    'connector.class': 'test.Recording',
    topics: 'people',
    file: 'calls',
    ...converter,
    ...transform,
  });
  await ui.open('connectors', 'people', 'preview');
  await ui.button('Take records from the topic').click();
  await shows(ui.field('Sample 1'), '"ssn": ""');
  await shows(ui.field('Sample 2'), 'VALUE_CONVERTER');
});

scenario('secrets are hidden until asked for, and survive an edit as JSON', async (ui) => {
  await put('secret', { 'connector.class': 'test.Rogue', topic: 't', password: 'hunter2' });
  await ui.open('connectors', 'secret', 'config');
  await shows(ui.region('Config'), 'password\t[hidden]');
  await ui.field('Show secrets').check();
  await shows(ui.region('Config'), 'hunter2');
  await ui.link('Edit').click();
  assert.equal(await ui.field('password').getAttribute('type'), 'password');
  await ui.button('JSON').click();
  const text = await ui.field('Config as JSON').inputValue();
  assert.doesNotMatch(text, /hunter2/);
  await ui.field('Config as JSON').fill(text.replace('"t"', '"other"'));
  await ui.button('Save').click();
  // That plugin does not declare the key.
  await ui.agree('Save');
  await shows(ui.notices, 'Saved secret');
  assert.deepEqual(await configOf('secret'), {
    'connector.class': 'test.Rogue',
    name: 'secret',
    topic: 'other',
    password: 'hunter2',
  });
  await ui.link('History').click();
  await ui.region('Revision 2').waitFor();
  assert.doesNotMatch(await ui.page.content(), /hunter2/);
});

scenario('a host is validated only once it is typed to its end', async (ui) => {
  await ui.open('new', 'io.debezium.connector.postgresql.PostgresConnector');
  await shows(ui.review, 'errors');
  await ui.field('database.hostname').pressSequentially('localhost');
  await shows(ui.review, 'Not checked yet');
  const [request] = await Promise.all([ui.page.waitForRequest('**/plan'), ui.page.keyboard.press('Tab')]);
  assert.equal(request.postDataJSON().config['database.hostname'], 'localhost');
  await ui.screenshot('postgres-form');
});

scenario('leaving an unsaved config is a question', async (ui) => {
  await ui.open('new', 'ferrule.DatagenConnector');
  await ui.field('name').fill('unsaved');
  await ui.link('Topics').click();
  await ui.agree('Cancel');
  assert.equal(await ui.field('name').inputValue(), 'unsaved');
  await ui.link('Topics').click();
  await ui.agree('Discard');
  await shows(ui.heading, 'Topics');
});

scenario(
  'a save neither overwrites a newer config nor brings a deleted connector back',
  async (ui) => {
    await put('contested', generator('contested', { count: 0 }));
    await ui.open('connectors', 'contested', 'edit');
    await ui.field('topic').fill('mine');
    await put('contested', generator('theirs', { count: 0 }));
    await ui.button('Save').click();
    await shows(ui.notices, 'was changed meanwhile');
    assert.equal((await configOf('contested')).topic, 'theirs');
    await rest('DELETE', 'connectors/contested');
    await ui.notices.getByRole('button', { name: 'Dismiss' }).click();
    await ui.button('Save').click();
    await shows(ui.notices, 'not found');
    assert.ok(!(await read('connectors')).includes('contested'));
  },
  { expected: /status of 40[49]/ },
);

scenario(
  'a rollback does not undo a change that its dialog did not show',
  async (ui) => {
    for (const topic of ['first', 'second']) await put('overtaken', generator(topic, { count: 0 }));
    await ui.open('connectors', 'overtaken', 'history');
    await ui.button('Roll back to revision 1').click();
    await put('overtaken', generator('third', { count: 0 }));
    await ui.dialog.getByRole('button', { name: 'Roll back' }).click();
    await shows(ui.dialog.getByRole('alert'), 'was changed meanwhile');
    assert.equal((await configOf('overtaken')).topic, 'third');
  },
  { expected: /status of 409/ },
);

scenario('a password in a mistyped URL stays off the screen', async (ui) => {
  await put('mistyped', generator('mistyped', { count: 0, note: 'jdbc:postgresql:/db/shop?password=hunter2' }));
  await ui.open('connectors', 'mistyped', 'config');
  await shows(ui.main, '[hidden]');
  assert.doesNotMatch(await ui.main.innerText(), /hunter2/);
});
