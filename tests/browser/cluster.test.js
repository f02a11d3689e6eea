// Two workers on Kafka, seen from the one that does not lead.

import assert from 'node:assert/strict';
import { eventually, generator, given, put, scenario, shows } from './support.js';

scenario('each worker is shown with its tasks', async (ui) => {
  await put('orders', generator(given.topic, { rate: 50, 'tasks.max': 2 }));
  await ui.open('workers');
  await shows(ui.heading, 'A cluster of 2 workers');
  await shows(ui.region(given.leader), /leader[^]*orders \/ \d/);
  await shows(ui.region(given.other), /serves this page[^]*orders \/ \d/);
  await ui.screenshot('workers');
  await ui.link('orders / 0').click();
  for (const worker of [given.leader, given.other]) await shows(ui.region('Tasks'), new RegExp(`Flowing\\s+${worker}`));
});

scenario("a topic's partitions are shown together, or one alone", async (ui) => {
  const partitions = async () => [...new Set(await ui.page.locator('summary > :first-child').allInnerTexts())].sort();
  await ui.open('topics', given.topic);
  await eventually(async () => {
    await ui.button('Show').click();
    assert.deepEqual(await partitions(), ['0', '1', '2']);
  });
  await ui.page.getByLabel('Partition').selectOption('1');
  await eventually(async () => assert.deepEqual(await partitions(), ['1']));
});
