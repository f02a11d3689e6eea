// Plugins that the black-box tests add to a project, to try the SDK on a worker. `probe.py` does the same.

import { BadRecord, CalendarDate, Decimal, Header, Record, Retriable, Schema, Sink, Source } from '#ferrule';
import { TimeOfDay, Transform, http, isObject, position, runtime, subscription, tcp, toJson } from '#ferrule';
import { IoError, ScratchFile, aws, requests, sinkControl, zstd } from '#ferrule';
/** @import { Config, FlatJson, Key, Leftover, PartitionOffset, SinkRecord, SourceBatch } from "#ferrule" */

const PARTITION = { counter: 'main' };
const MADE = {
  long: -(2n ** 63n),
  price: Decimal.parse('-1.5'),
  day: new CalendarDate(-1),
  time: new TimeOfDay(1000),
  at: new Date('1970-01-02T00:00Z'),
  counts: new Map([[1, [2, null]]]),
};
const MADE_SCHEMA = Schema.struct({
  long: Schema.of('int64'),
  price: Schema.decimal(2),
  day: Schema.date(),
  time: Schema.time(),
  at: Schema.timestamp(),
  counts: Schema.map(Schema.of('int8'), Schema.array(Schema.of('double').optional())),
}).named('Made');

class Counter extends Source {
  static className = 'js.Counter';
  static version = '1';
  /** @type {Key[]} */
  static keys = [
    { name: 'topic', type: 'string', documentation: 'The topic that gets the numbers.', required: true },
    { name: 'count', type: 'long', documentation: 'How far to count.', default: 6, between: [0, 1e9] },
  ];

  /** @param {Config} config */
  static validate(config) {
    return config.count === 13 ? [{ key: 'count', message: '13 is unlucky' }] : [];
  }

  /** @param {Config} config */
  constructor(config) {
    super();
    this.topic = config.topic;
    this.count = config.count;
    this.next = 0;
    const stored = position(PARTITION);
    if (stored) {
      this.next = stored.offset.next.valueOf();
      runtime.log(
        'info',
        `resumed with ${stored.offset.wide} and ${new TextDecoder().decode(stored.state.get('note'))}`,
      );
    }
  }

  /** @param {SourceBatch} out */
  poll(out) {
    if (this.next >= this.count) return runtime.wait(60_000);
    while (this.next < this.count && !out.isFull) {
      out.push(new Record({ topic: this.topic, value: `number ${this.next++}` }));
    }
    out.checkpoint(PARTITION, { next: this.next, wide: 2n ** 63n - 1n }, { state: { note: 'its state', gone: null } });
    runtime.report('counting', { done: this.next, total: this.count });
    runtime.count('polls');
    runtime.setGauge('next_number', this.next, 'main');
    if (this.next === this.count) throw new Retriable('an error after the last record');
  }

  /** @param {{ more: number }} signal */
  signal(signal) {
    this.count += signal.more;
  }

  /**
   * @param {FlatJson} _partition
   * @param {FlatJson} offset
   */
  durable(_partition, offset) {
    runtime.log('info', `durable up to ${offset.next}`);
  }

  stop() {
    console.log(`stopped before ${this.next}`);
  }
}

class Relay extends Sink {
  static className = 'js.Relay';
  static version = '1';
  /** @type {Key[]} */
  static keys = [
    { name: 'url', type: 'string', documentation: 'Gets each record by HTTP.', grant: 'url' },
    { name: 'host', type: 'string', documentation: 'Gets the answer by TCP.', grant: 'host', portKey: 'port' },
    { name: 'port', type: 'int', documentation: 'Its port.' },
    { name: 'lease', type: 'string', documentation: 'Something that it claims to have left.' },
  ];

  /** @param {Config} config */
  static warnings(config) {
    return config.lease ? [{ key: 'lease', message: 'a lease costs money' }] : [];
  }

  /** @param {Config} config */
  static leftovers(config) {
    return config.lease ? [{ kind: 'lease', name: config.lease, server: 'nowhere' }] : [];
  }

  /**
   * @param {Config} _config
   * @param {Leftover[]} leftovers
   */
  static removeLeftovers(_config, leftovers) {
    runtime.log('info', `gave up the ${leftovers[0].kind} ${leftovers[0].name}`);
  }

  /** @param {Config} config */
  constructor(config) {
    super();
    this.config = config;
    runtime.log('info', `in ${subscription.group()} with ${subscription.topicIdentity('unread') ?? 'no identity'}`);
    runtime.log('info', `an unread topic has ${subscription.partitionCount('unread') ?? 'no'} partitions`);
  }

  /** @param {SinkRecord[]} records */
  put(records) {
    for (const record of this.config.url ? records : []) {
      const body = `${record.origin.topic} ${record.offset} ${record.value}\n`;
      const response = http.send('POST', this.config.url, { body });
      if (response.status === 503) {
        runtime.retryAfter(1000 * Number(response.header('Retry-After')));
        throw new Retriable('it is busy');
      }
      if (response.status === 400) {
        record.reject(response.text());
        continue;
      }
      const connection = new tcp.Connection(this.config.host, this.config.port);
      connection.write(response.body);
      if (connection.read(1)?.length !== 0) throw new Error('the peer has not closed');
      connection.close();
    }
  }

  /** @param {PartitionOffset[]} current */
  flush(current) {
    return current;
  }
}

class Values extends Transform {
  static className = 'js.Values';
  static version = '1';
  /** @type {Key[]} */
  static keys = [
    {
      name: 'action',
      type: 'string',
      documentation: 'What to do.',
      default: 'rewrite',
      oneOf: ['rewrite', 'show', 'extend', 'make', 'parse'],
    },
  ];

  /** @param {Config} config */
  constructor(config) {
    super();
    this.action = config.action;
  }

  /** @param {Record} record */
  *apply(record) {
    if (this.action === 'rewrite') {
      yield record;
      const headers = record.headers.map((header) => new Header(header.name, header.value, header.schema));
      yield record.with({ key: record.key, value: record.value, headers });
    } else if (this.action === 'show') {
      yield record.with({ value: toJson(record.value), valueSchema: null });
    } else if (this.action === 'parse') {
      yield record.with({ value: String(BigInt(String(record.value))) });
    } else if (this.action === 'make') {
      yield record.with({ value: MADE, valueSchema: MADE_SCHEMA });
    } else if (record.value !== null) {
      yield record;
      if (!isObject(record.value)) throw new BadRecord('it has no fields');
      const valueSchema = record.valueSchema?.withField('added', Schema.of('string'));
      yield record.with({ value: { ...record.value, added: 'yes' }, valueSchema });
    }
  }
}

/** Holds its records in a scratch file, restarts once, and then sends them at a flush that it has asked for. */
class Uploader extends Sink {
  static className = 'js.Uploader';
  static version = '1';
  /** @type {Key[]} */
  static keys = [{ name: 'url', type: 'string', documentation: 'Gets the records.', grant: 'url' }];

  file = new ScratchFile();
  size = 0;

  /** @param {Config} config */
  constructor(config) {
    super();
    this.url = config.url;
  }

  /** @param {SinkRecord[]} records */
  put(records) {
    if (this.url && sinkControl.restartNote() === null) throw sinkControl.restart('it starts again', 'a note');
    const data = zstd.decompress(zstd.compress(records.map((record) => record.value).join('')));
    this.file.write(this.size, data);
    if (this.file.read(this.size, data.length).join() !== data.join()) throw new Error('the file has other bytes');
    this.size += data.length;
    sinkControl.requestFlush(0);
  }

  /** @param {PartitionOffset[]} current */
  flush(current) {
    if (!this.url) return current;
    const about = `${sinkControl.flushReason()} ${sinkControl.restartNote()}`;
    const login = { key: { id: 'dummy', secret: 'dummy' }, service: 's3', region: 'local' };
    const headers = aws.sign(login, 'PUT', this.url, { about });
    const number = requests.start('PUT', this.url, { headers, stored: { file: this.file, pieces: [[0, this.size]] } });
    const ended = requests.take(30_000);
    if (ended?.number !== number || ended.outcome instanceof IoError) throw new Error('the request has failed');
    return current;
  }
}

export default [Counter, Relay, Uploader, Values];
