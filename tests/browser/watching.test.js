// Health, charts, snapshots, themes and outages.

import assert from 'node:assert/strict';
import { rmSync, writeFileSync } from 'node:fs';
import {
  HOSTILE,
  eventually,
  feed,
  fileSink,
  generator,
  given,
  hasFocus,
  inFolder,
  put,
  recordingSink,
  rest,
  scenario,
  shows,
} from './support.js';

scenario('a worker without connectors says so', async ({ open, main, link }) => {
  await open();
  await shows(main, 'There are no connectors yet');
  await link('Workers').click();
  await shows(main, /Standalone[^]*serves this page/);
});

scenario('flowing, idle, stalled and failed connectors are told apart', async (ui) => {
  writeFileSync(inFolder('outage'), '');
  await put('orders', generator('orders', { rate: 50, 'tasks.max': 2 }));
  await put('warehouse', recordingSink('orders', { outage: 'outage' }));
  await feed('audit', ['one', 'two']);
  await put('archive', recordingSink('audit', { reject: 'two' }));
  await ui.open();
  await shows(ui.row('orders'), /Flowing\s+\d/);
  await shows(ui.row('warehouse'), /Stalled\s+Retrying: an outage/);
  await shows(ui.row('archive'), /Failed[^]*does not like it/);
  await shows(ui.row('audit-in'), /Idle\s+Waiting for new data/);
  assert.deepEqual(await ui.page.locator('tbody a').allInnerTexts(), ['archive', 'warehouse', 'audit-in', 'orders']);
  await ui.screenshot('connectors');

  await ui.button('1 stalled').click();
  assert.deepEqual(await ui.page.locator('tbody a').allInnerTexts(), ['warehouse']);
  await ui.link('warehouse').click();
  await shows(ui.region('Task 0 is stalled'), 'an outage');
  await ui.page.getByRole('img', { name: /^Records behind, now lag [1-9]/ }).waitFor();
  await ui.screenshot('stalled');

  rmSync(inFolder('outage'));
  await ui.button('Restart task 0').click();
  await shows(ui.heading, 'Flowing');
  const chart = ui.page.getByRole('img', { name: /^Records a second, now read [1-9].*written [1-9]/ });
  await eventually(async () => assert.match(await chart.locator('.written .line').getAttribute('d'), /^M[\d.,]+L/));
  await shows(ui.region('Topics'), 'orders');
});

scenario('a snapshot has a bar for each table', async (ui) => {
  await put('shop', { ...given.postgres, 'rate.limit.records.per.second': 500 });
  await ui.open();
  await shows(ui.row('shop'), 'Snapshot: 1 of 2 tables');
  await ui.link('shop').click();
  const share = (name) => ui.page.getByRole('progressbar', { name }).evaluate((bar) => bar.position);
  assert.equal(await share('customers'), 1);
  const first = await share('orders');
  await eventually(async () => assert.ok((await share('orders')) > first));
  await shows(ui.region('Snapshot'), /running\s+[\d,]+ of about 200,000/);
  await ui.screenshot('snapshot');
  await rest('DELETE', 'connectors/shop');
  await shows(ui.main, 'There is no connector of this name');
});

scenario('names, records and errors stay text', async (ui) => {
  await feed('hostile', [HOSTILE]);
  await put(`${HOSTILE}/a`, fileSink('hostile', { [HOSTILE]: HOSTILE }));
  await put('rogue', { 'connector.class': 'test.Rogue', topic: 't', action: 'read', target: HOSTILE });
  await ui.open();
  await ui.link(`${HOSTILE}/a`).click();
  await shows(ui.heading, HOSTILE);
  await ui.link('Config').click();
  await shows(ui.region('Config'), `${HOSTILE}\t${HOSTILE}`);
  await ui.open('connectors', 'rogue');
  await shows(ui.region('Task 0 has failed'), HOSTILE);
  await ui.open('topics', 'hostile');
  await ui.page.locator('summary').click();
  await shows(ui.page.locator('pre'), HOSTILE);
});

scenario(
  'the theme follows the system, or a choice that is remembered',
  async ({ open, page, field, row, screenshot }) => {
    const isDark = () =>
      page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]) < 128);
    await open();
    await row('orders').waitFor();
    assert.equal(await isDark(), true);
    await screenshot('dark');
    await field('Theme').selectOption('Light');
    assert.equal(await isDark(), false);
    await page.reload();
    await row('orders').waitFor();
    assert.equal(await isDark(), false);
  },
  { colorScheme: 'dark' },
);

scenario(
  'pages fit a narrow window',
  async ({ open, page, main, screenshot }) => {
    for (const [wanted, ...address] of [
      ['orders', 'connectors'],
      ['Throughput', 'connectors', 'orders'],
      ['Review', 'connectors', 'orders', 'edit'],
      ['Offset', 'topics', 'orders'],
    ]) {
      await open(...address);
      await shows(main, wanted);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), address.join('/'));
    }
    await screenshot('narrow');
  },
  { viewport: { width: 400, height: 800 } },
);

scenario(
  'a worker that cannot be reached is said, until it is back',
  async ({ open, page, row }) => {
    await open();
    await row('orders').waitFor();
    await page.context().setOffline(true);
    await shows(page.locator('#outage'), /cannot be reached.*What you see is from \d/);
    await page.context().setOffline(false);
    await page.locator('#outage p').waitFor({ state: 'detached' });
  },
  { expected: /ERR_INTERNET_DISCONNECTED/ },
);

scenario('a hidden tab does not poll', async ({ open, page, row, nextPoll }) => {
  // Headless Chromium hides no tab, so the test says that it is hidden.
  const setHidden = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, 'hidden', { value, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    }, value);
  await page.clock.install();
  await open();
  await row('orders').waitFor();
  await setHidden(true);
  await page.evaluate(() => {
    const { fetch } = window;
    window.requests = 0;
    window.fetch = (...request) => (window.requests++, fetch(...request));
  });
  await page.clock.runFor(15_000);
  assert.equal(await page.evaluate(() => window.requests), 0);
  await Promise.all([nextPoll(), setHidden(false)]);
  assert.ok((await page.evaluate(() => window.requests)) > 0);
});

scenario('many connectors are paged and searched, and updates keep the typing', async (ui) => {
  const stopped = (number) => ({ name: `many-${number}`, config: generator('many'), initial_state: 'STOPPED' });
  await Promise.all(Array.from({ length: 120 }, (_, number) => rest('POST', 'connectors', stopped(number))));
  await ui.open();
  const search = ui.field('Search connectors');
  await search.fill('many-');
  await shows(ui.main, 'Page 1 of 3, with 120 connectors');
  assert.equal(await ui.page.locator('tbody tr').count(), 50);
  await rest('POST', 'connectors', stopped(120));
  await shows(ui.main, '121 connectors');
  await hasFocus(search);
  assert.equal(await search.inputValue(), 'many-');
  await ui.button('Next').click();
  assert.equal(await ui.page.locator('tbody a').first().innerText(), 'many-50');
});
