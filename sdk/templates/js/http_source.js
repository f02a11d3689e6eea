// Pages through an HTTP API, and sends each item once.

import { BadConfig, Fatal, Record, Retriable, Source, component, http, position, runtime } from '#ferrule';
/** @import { Config, Key, SourceBatch } from "#ferrule" */

class Pages extends Source {
  static className = '{{class}}';
  static version = '0.1.0';
  /** @type {Key[]} */
  static keys = [
    // The plugin can reach only the host that the operator writes under a key that has a grant.
    { name: 'url', type: 'string', documentation: "The API's URL, with no query.", required: true, grant: 'url' },
    // The worker hides a password in the log and in the task's status.
    { name: 'token', type: 'password', documentation: 'The bearer token.', required: true },
    { name: 'topic', type: 'string', documentation: 'The topic that gets the items.', required: true, nonEmpty: true },
    { name: 'poll.interval.ms', type: 'int', documentation: 'The pause after a page with no items.', default: 1000 },
  ];

  /** @param {Config} config */
  constructor(config) {
    super();
    this.url = config.url;
    this.headers = { Authorization: `Bearer ${config.token}` };
    this.topic = config.topic;
    this.intervalMs = config['poll.interval.ms'];
    this.partition = { url: this.url };
    this.cursor = position(this.partition)?.offset.cursor ?? null;
  }

  /** @param {SourceBatch} out */
  poll(out) {
    const query = this.cursor === null ? '' : `?after=${encodeURIComponent(this.cursor)}`;
    // If the API cannot be reached, this throws an error after which the worker polls again.
    const response = http.send('GET', this.url + query, { headers: this.headers });
    checkStatus(response);
    const page = JSON.parse(response.text());
    for (const item of page.items) out.push(new Record({ topic: this.topic, key: item.id, value: item.text }));
    if (page.cursor !== this.cursor) {
      this.cursor = page.cursor;
      // The worker stores this once the records before it are delivered.
      out.checkpoint(this.partition, { cursor: this.cursor });
    } else if (page.items.length === 0) {
      runtime.wait(this.intervalMs);
    }
  }
}

/** @param {ReturnType<typeof http.send>} response */
function checkStatus({ status, header }) {
  if (status === 401 || status === 403) throw new BadConfig(`the API answers ${status}. Check 'token'`);
  if (status === 429 || status >= 500) {
    const seconds = Number(header('Retry-After'));
    if (seconds >= 0) runtime.retryAfter(1000 * seconds);
    throw new Retriable(`the API answers ${status}`);
  }
  if (status !== 200) throw new Fatal(`the API answers ${status}. Check 'url'`);
}

export const { plugin, source, signals, transactions, sink, transform } = component(Pages);
