// What an admin and a read-only user are shown, and who changed what.

import assert from 'node:assert/strict';
import { configOf, feed, generator, given, put, recordingSink, scenario, shows } from './support.js';

scenario('the history says who changed what, and rolls back', async (ui) => {
  await put('orders', generator('orders', { rate: 1 }));
  await ui.open('connectors', 'orders', 'edit');
  await shows(ui.page.getByRole('banner'), 'ada');
  await ui.field('rate').fill('2');
  await shows(ui.review, 'rate 1 → 2');
  await ui.button('Save').click();
  await ui.link('History').click();
  await shows(ui.region('Revision 2'), /ada[^]*current[^]*rate 1 → 2/);
  await ui.button('Roll back to revision 1').click();
  await shows(ui.dialog, 'rate 2 → 1');
  await ui.agree('Roll back');
  await shows(ui.region('Revision 3'), /ada\s+by a rollback[^]*current/);
  assert.equal((await configOf('orders')).rate, '1');
  await ui.screenshot('history');
});

scenario(
  'a read-only user sees everything but secrets, and is offered no change',
  async (ui) => {
    await feed('lines', ['bad']);
    const letters = { 'errors.deadletterqueue.topic.name': 'dead' };
    await put('sink', recordingSink('lines', { reject: 'bad', 'api.token': 'hunter2', ...letters }));
    const methods = new Set();
    ui.page.on('request', (request) => methods.add(request.method()));
    await ui.open();
    await shows(ui.page.getByRole('banner'), /bob\s+read-only/);
    await ui.link('sink').waitFor();
    assert.equal(await ui.link('New connector').count(), 0);

    const tabs = {
      overview: 'Task 0 has failed',
      config: 'api.token\t[hidden]',
      history: 'Revision 1',
      offsets: /stored no offsets|Committed offset/,
      'dead-letters': 'Kept in dead',
    };
    for (const [tab, wanted] of Object.entries(tabs)) {
      await ui.open('connectors', 'sink', tab);
      await shows(ui.main, wanted);
      assert.deepEqual(
        await ui.main.getByRole('button').allInnerTexts(),
        tab === 'dead-letters' ? ['Refresh', 'Next page'] : [],
      );
      assert.equal(await ui.link('Edit').or(ui.link('Preview')).count(), 0);
      assert.doesNotMatch(await ui.page.content(), /hunter2/);
    }
    await ui.open('connectors', 'sink', 'edit');
    await shows(ui.main, 'This user may only read');
    assert.deepEqual([...methods], ['GET']);
  },
  { httpCredentials: given.reader },
);
