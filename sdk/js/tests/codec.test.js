// Seeded properties of the codec and the batch layout.

import assert from 'node:assert/strict';
import { Buffer } from 'node:buffer';
import { test } from 'node:test';

import { ByteBuffer } from '../ferrule/buffer.js';
import { BadRecord } from '../ferrule/errors.js';
import { pack } from '../ferrule/pack.js';
import { Header, Record } from '../ferrule/record.js';
import { Schema } from '../ferrule/schema.js';
import { Transform, TransformTask } from '../ferrule/transform.js';
import { unpack } from '../ferrule/unpack.js';
import { CalendarDate, Decimal, TimeOfDay } from '../ferrule/values.js';
import { BatchWriter, Receiver, Sender } from '../ferrule/wire.js';

const SEEDS = 500;
const SCALARS = [
  ...['boolean', 'int8', 'int16', 'int32', 'int64', 'float', 'double', 'string', 'bytes'].map(Schema.of),
  ...[-2, 0, 9].map(Schema.decimal),
  ...[Schema.date(), Schema.time(), Schema.timestamp()],
];

class Maker {
  constructor(seed) {
    this.state = seed;
  }

  below(bound) {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.state / 2 ** 32) * bound);
  }

  pick(choices) {
    return choices[this.below(choices.length)];
  }

  many(lengths, make) {
    return Array.from({ length: this.pick(lengths) }, (_, at) => make(at));
  }

  schema(depth = 3) {
    const inner = () => this.schema(depth - 1);
    const choice = depth > 0 ? this.below(6) : -1;
    if (choice === 0) return Schema.array(inner());
    if (choice === 1) return Schema.map(inner(), inner());
    if (choice === 2) return Schema.struct(Object.fromEntries(this.many([0, 2, 17], (at) => [`f${at}`, inner()])));
    return this.pick(SCALARS).optional();
  }

  /** Near a power of two, where the encodings change. */
  integer(bits) {
    return BigInt.asIntN(bits, this.pick([1n, -1n]) * 2n ** BigInt(this.below(bits)) + this.pick([-1n, 0n, 1n]));
  }

  value(schema) {
    if (schema.isOptional && this.below(10) === 0) return null;
    const makers = {
      array: () => this.many([0, 1, 16], () => this.value(schema.items)),
      map: () => {
        const entry = [this.value(schema.keys), this.value(schema.values)];
        return typeof entry[0] === 'string' ? Object.fromEntries([entry]) : new Map([entry]);
      },
      struct: () => Object.fromEntries([...schema.fields].map(([name, field]) => [name, this.value(field)])),
      Decimal: () => new Decimal(this.integer(200), schema.scale),
      Date: () => new CalendarDate(Number(this.integer(32))),
      Time: () => new TimeOfDay(this.below(86_400_000)),
      Timestamp: () => new Date(Number(this.integer(53))),
      boolean: () => this.pick([true, false]),
      float: () => this.pick([-0, 1, 0.5]),
      double: () => this.pick([-0, 1, Infinity, NaN, 0.1, 2 ** 70]),
      string: () => this.many([0, 9, 300], () => this.pick(['a', '\0', '\u00e9', '\ufeff', '\u{1f980}'])).join(''),
      bytes: () => Uint8Array.from(this.many([0, 9, 300], () => this.below(256))),
      int64: () => this.integer(64),
    };
    return (makers[schema.logical ?? schema.type] ?? (() => Number(this.integer(Number(schema.type.slice(3))))))();
  }
}

function packed(value, schema, originals) {
  const out = new ByteBuffer();
  pack(out, value, schema, originals);
  return out.finish();
}

const fromHex = (hex) => Uint8Array.from(Buffer.from(hex, 'hex'));

test('a value comes back under its schema, and without one its bytes do', () => {
  for (let seed = 0; seed < SEEDS; seed++) {
    const maker = new Maker(Math.imul(seed, 2654435761));
    const schema = maker.schema();
    const value = maker.value(schema);
    assert.deepEqual(unpack(packed(value, schema), schema).value, value, `seed ${seed}`);
    const bytes = packed(value, null);
    assert.deepEqual(packed(unpack(bytes, null).value, null), bytes, `seed ${seed}`);
  }
});

test('every MessagePack format is read', () => {
  const known = {
    ...{ '7f': 127, e0: -32, ccff: 255, cdffff: 65535, ceffffffff: 2 ** 32 - 1, d080: -128, d18000: -32768 },
    ...{ d280000000: -(2 ** 31), cf001fffffffffffff: 2 ** 53 - 1, d38000000000000000: -(2n ** 63n) },
    ...{ a161: 'a', d90161: 'a', da000161: 'a', db0000000161: 'a', c0: null, c2: false, c3: true },
    ...{ c40107: Uint8Array.of(7), c5000107: Uint8Array.of(7), c60000000107: Uint8Array.of(7) },
    ...{ dc000101: [1], dd0000000101: [1], de0001a16101: { a: 1 }, df000000010201: new Map([[2, 1]]) },
    ...{ d401ff: -1, d5020002: 2, d60300000003: 3, ca3f000000: 0.5, cb3fe0000000000000: 0.5 },
    ...{ c705040000000280: new Decimal(-128n, 2), d7040000000100800000: new Decimal(2n ** 23n, 1) },
    ...{ d605ffffffff: new CalendarDate(-1), d60600000001: new TimeOfDay(1), d7070000000000000002: new Date(2) },
  };
  for (const [hex, value] of Object.entries(known)) assert.deepEqual(unpack(fromHex(hex), null).value, value, hex);
});

test('with no schema, a number that is left alone keeps its type', () => {
  // An int8, then 1.0 as a float and as a double.
  const { value, originals } = unpack(fromHex('93d40105ca3f80000091cb3ff0000000000000'), null);
  assert.deepEqual(packed([6, ...value.slice(1)], null, originals), fromHex('9306ca3f80000091cb3ff0000000000000'));
});

test("a decimal's text is read back", () => {
  const maker = new Maker(1);
  for (let round = 0; round < SEEDS; round++) {
    const decimal = new Decimal(maker.integer(100), maker.below(50) - 5);
    assert.deepEqual(Decimal.parse(`${decimal}`), decimal);
  }
});

test('what does not fit is a bad record', () => {
  const point = Schema.struct({ x: Schema.of('int8') });
  const endless = [];
  endless.push(endless);
  const cases = [
    [{ x: 128 }, point, "field 'x': the number is out of range for int8"],
    [{ x: 0.5 }, point, 'the schema says int8, but the value is double'],
    [{ x: 1, y: 2 }, point, "no field 'y'"],
    [{}, point, "field 'x' is missing"],
    [2 ** 53, Schema.of('int64'), 'the value is double'],
    [Decimal.parse('0.125'), Schema.decimal(2), 'Round it first'],
    [new Date(0), Schema.date(), 'the value is Timestamp'],
    [new Date(NaN), null, 'out of range'],
    [2n ** 63n, null, 'out of range'],
    ['\ud800', null, 'Unicode'],
    [new Set(), null, 'no type for Set'],
    [endless, null, 'nested'],
  ];
  for (const [value, schema, words] of cases) {
    const isExpected = (error) => error instanceof BadRecord && error.message.includes(words);
    assert.throws(() => packed(value, schema), isExpected, words);
  }
});

const receive = (receiver, batch) => receiver.receive(batch, (parts) => new Record(parts));

test('records cross while schema numbers are reused and batches given up', () => {
  const [maker, sender, receiver] = [new Maker(1), new Sender(), new Receiver()];
  const shown = ({ topic, partition, timestamp, value, valueSchema, headers }) => {
    return [topic, partition, timestamp, value, valueSchema.json, headers.map((one) => [one.name, one.value])];
  };
  const highest = [];
  while (highest.length < 15) {
    const records = maker.many([400], () => {
      const valueSchema = maker.below(10) ? maker.pick(SCALARS).named(`${maker.below(2 ** 32)}`) : maker.schema(1);
      const [value, number] = [maker.value(valueSchema), maker.pick([null, 0, 2 ** 31 - 1])];
      const headers = maker.many([0, 1, 2], () => new Header('h\u00e9', value, valueSchema));
      return new Record({
        topic: maker.pick('abc'),
        value,
        valueSchema,
        headers,
        partition: number,
        timestamp: number,
      });
    });
    new BatchWriter(sender).push(records[0]);
    const writer = new BatchWriter(sender);
    records.forEach((record) => writer.push(record));
    const batch = writer.finish();
    highest.push(batch.schemas.at(-1).id);
    assert.deepEqual(receive(receiver, batch).map(shown), records.map(shown));
  }
  assert.ok(highest.at(-1) < Math.max(...highest));
});

test('a rejected record leaves no output, and an async method is refused', () => {
  const writer = new BatchWriter(new Sender());
  for (const value of [2, 1, 0, 3]) writer.push(new Record({ topic: 't', value }));
  const [batch, transform] = [writer.finish(), new Transform()];
  transform.apply = (record) =>
    record.value === 1 ? [record, record.with({ value: new Set() })] : Array(record.value).fill(record);
  const done = new TransformTask(transform).apply(batch);
  const values = receive(new Receiver(), done.batch).map((record) => record.value);
  assert.deepEqual(
    [values, [...done.inputs], done.rejections.map(({ index }) => index)],
    [[2, 2, 3, 3, 3], [0, 0, 3, 3, 3], [1]],
  );

  transform.apply = async () => [];
  assert.throws(() => new TransformTask(transform).apply(batch), /must not be async/);
});
