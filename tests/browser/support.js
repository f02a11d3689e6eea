// A browser for the tests, against the worker that tests/e2e/api/console.rs has started.

import assert from 'node:assert/strict';
import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { chromium } from 'playwright-core';

assert.ok(process.env.FERRULE_BROWSER_TEST, "Run this through 'make test', which starts its servers");

export const given = JSON.parse(process.env.FERRULE_BROWSER_TEST);

/** Long enough for a busy machine; only a failing test waits it out. */
const PATIENCE_MS = given.patience ?? 120_000;
const STRINGS = 'org.apache.kafka.connect.storage.StringConverter';

export const HOSTILE = `<img src=x onerror=alert(1)><b class="hostile">"&'?#%`;

const browser = await chromium.launch({
  executablePath: given.chromium,
  args: ['--disable-gpu'],
  timeout: PATIENCE_MS,
});
after(() => browser.close());

/** Repeats `check` until it stops throwing. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await pause(100);
    }
  }
}

/** Waits until the element has this text in it. */
export const shows = (locator, wanted) =>
  eventually(async () => {
    const text = await locator.innerText();
    assert.ok(typeof wanted === 'string' ? text.includes(wanted) : wanted.test(text), `no ${wanted} in: ${text}`);
  });

export const hasFocus = (locator) =>
  eventually(async () =>
    assert.ok(await locator.evaluate((element) => element === document.activeElement), `${locator}`),
  );

/** The text of the answer, as an admin gets it. */
export async function rest(method, route, body) {
  const login = given.admin && { Authorization: `Basic ${btoa(`${given.admin.username}:${given.admin.password}`)}` };
  const headers = { 'Content-Type': 'application/json', ...login };
  const response = await fetch(`${given.url}/${route}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${route}: ${text}`);
  return text;
}

export const read = async (route) => JSON.parse(await rest('GET', route));
export const put = (name, config) => rest('PUT', `connectors/${encodeURIComponent(name)}/config`, config);
export const configOf = (name) => read(`connectors/${name}/config`);
export const reaches = (name, state) =>
  eventually(async () => assert.equal((await read(`connectors/${name}/status`)).connector.state, state));

export const inFolder = (file) => join(given.folder, file);
export const linesOf = (file) => readFileSync(inFolder(file), 'utf8').split('\n').slice(0, -1);
export const holds = (file, lines) => eventually(() => assert.deepEqual(linesOf(file), lines));

export const generator = (topic, more) => ({ 'connector.class': 'ferrule.DatagenConnector', topic, ...more });
export const fileSink = (topic, more) => ({
  'connector.class': 'FileStreamSink',
  topics: topic,
  file: `${topic}.out`,
  ...more,
});
export const recordingSink = (topic, more) => ({
  'connector.class': 'test.Recording',
  topics: topic,
  file: `${topic}.calls`,
  ...more,
});

/** Adds lines to a topic, through the source `<topic>-in`. */
export async function feed(topic, lines) {
  appendFileSync(inFolder(`${topic}.in`), lines.map((line) => `${line}\n`).join(''));
  await put(`${topic}-in`, {
    'connector.class': 'FileStreamSource',
    file: `${topic}.in`,
    topic,
    'value.converter': STRINGS,
  });
  await eventually(async () => {
    const { records } = await read(`ferrule/v1/topics/${topic}/records?offset=-1`);
    assert.equal(records[0]?.value, lines.at(-1));
  });
}

/** The page, with short ways to what a user sees on it. */
function consoleOn(page) {
  const byRole = (role) => (name) => page.getByRole(role, { name, exact: true });
  const dialog = page.getByRole('dialog');
  return {
    page,
    dialog,
    main: page.getByRole('main'),
    heading: page.locator('.heading'),
    notices: page.locator('#notices'),
    review: page.getByRole('complementary'),
    button: byRole('button'),
    link: byRole('link'),
    region: byRole('region'),
    field: (label) => page.getByLabel(label, { exact: true }),
    row: (name) => page.getByRole('row').filter({ has: byRole('link')(name) }),
    open: (...segments) => page.goto(`${given.url}/ui#/${segments.map(encodeURIComponent).join('/')}`),
    nextPoll: () => page.waitForResponse('**/ferrule/v1/progress'),
    screenshot: (name) => page.screenshot({ path: join(given.screenshots, `${name}.png`) }),
    async agree(verb) {
      await dialog.getByRole('button', { name: verb, exact: true }).click();
      await dialog.waitFor({ state: 'detached' });
    },
  };
}

/**
 * A test with a page of its own. It also fails if that page logs an error, asks another origin, or takes text for markup.
 * `expected` matches the errors that the test brings about.
 */
export function scenario(title, body, { expected, ...options } = {}) {
  test(title, async () => {
    const context = await browser.newContext({
      viewport: { width: 1280, height: 800 },
      httpCredentials: given.admin,
      ...options,
    });
    context.setDefaultTimeout(PATIENCE_MS);
    const page = await context.newPage();
    const faults = [];
    page.on('pageerror', (error) => faults.push(error.stack));
    page.on(
      'console',
      (message) =>
        message.type() === 'error' &&
        !expected?.test(message.text()) &&
        faults.push(`${message.text()} ${message.location().url}`),
    );
    page.on(
      'request',
      (request) => request.url().startsWith(`${given.url}/`) || faults.push(`asked for ${request.url()}`),
    );
    const ui = consoleOn(page);
    try {
      await body(ui);
      assert.equal(await page.locator('.hostile').count(), 0);
      assert.deepEqual(faults, []);
    } catch (error) {
      await ui.screenshot(`failed ${title}`);
      console.error(faults.join('\n'));
      throw error;
    } finally {
      await context.close();
    }
  });
}
