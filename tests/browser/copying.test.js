// A table that is copied from MySQL to PostgreSQL through Kafka.

import assert from 'node:assert/strict';
import { given, reaches, rest, scenario, shows } from './support.js';

scenario(
  'a difference is found, and repaired after a question',
  async (ui) => {
    await ui.open('connectors', 'sink', 'verification');
    await shows(ui.main, 'has not been verified');
    await ui.button('Verify').click();
    await shows(ui.main, /1 difference from source[^]*id=7\s+extra/);
    await ui.screenshot('verification');
    await ui.button('Verify and repair').click();
    await ui.agree('Repair');
    await shows(ui.main, /agrees with source[^]*id=7\s+extra\s+repaired/);
  },
  { expected: /status of 404/ },
);

scenario(
  'a signal takes a snapshot, and a sink without tasks shows what waits for it',
  async (ui) => {
    await rest('PUT', 'connectors/sink/stop');
    await reaches('sink', 'STOPPED');
    await ui.open('connectors', 'source', 'signals');
    await ui.button('Take a snapshot').click();
    await shows(ui.notices, 'must name tables');
    await ui.field('Tables').fill(given.table);
    await ui.button('Take a snapshot').click();
    await shows(ui.region('Snapshot'), /complete\s+2/);
    assert.equal(await ui.notices.locator('.bad').count(), 0);
    await ui.open('connectors', 'sink');
    await shows(ui.region('Topics'), new RegExp(`${given.topic}\\s+0\\s+2`));
  },
  { expected: /status of 400/ },
);

scenario("records are decoded by a connector's converters", async (ui) => {
  await ui.open('topics', given.topic);
  await ui.page.getByLabel('Format').selectOption('Hex');
  await shows(ui.page.locator('summary').last(), 'hex ');
  await ui.page.getByLabel('Format').selectOption('Decoded by sink');
  await shows(ui.page.locator('summary').last(), '{"id":1}');
  await ui.page.locator('summary').last().click();
  await shows(ui.page.locator('pre').first(), /^\{\s+"id": 1\s+\}$/);
});

scenario('a wrong password is marked at its field', async (ui) => {
  await ui.open('paste');
  await ui.field('Config as JSON').fill(JSON.stringify({ name: 'n', ...given.mysql, 'database.password': 'wrong' }));
  await ui.button('Form').click();
  await shows(ui.page.locator('.field', { has: ui.field('database.password') }), 'Access denied');
  assert.equal(await ui.field('database.hostname').getAttribute('aria-invalid'), null);
});
