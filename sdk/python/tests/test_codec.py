"""Seeded properties of the codec and the batch layout. `make test` runs them against generated bindings."""

import random
import struct
import unittest
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import get_args

from ferrule import BadRecord, Float32, Header, Int8, Int16, Int32, Pairs, Record, Schema, Transform, Value, export
from ferrule.codec import pack, unpack
from ferrule.schema import Scalar
from ferrule.transform import TransformTask
from ferrule.wire import BatchWriter, Receiver, Sender

SEEDS = range(500)
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
SCALARS = [
    *map(Schema.of, get_args(Scalar)),
    *(Schema.decimal(scale) for scale in (-2, 0, 9)),
    *(Schema.date(), Schema.time(), Schema.timestamp()),
]


def some_schema(rng: random.Random, depth: int = 3) -> Schema:
    match rng.randrange(6) if depth else None:
        case 0:
            return Schema.array(some_schema(rng, depth - 1))
        case 1:
            return Schema.map(some_schema(rng, depth - 1), some_schema(rng, depth - 1))
        case 2:
            return Schema.struct({f"f{at}": some_schema(rng, depth - 1) for at in range(rng.choice((0, 2, 17)))})
    return rng.choice(SCALARS).optional()


def some_integer(rng: random.Random, bits: int) -> int:
    """Near a power of two, where the encodings change."""
    number = rng.choice((1, -1)) * (1 << rng.randrange(bits)) + rng.randrange(-1, 2)
    return max(-(1 << bits - 1), min(number, (1 << bits - 1) - 1))


def some_value(rng: random.Random, schema: Schema) -> Value:
    if schema.is_optional and rng.random() < 0.1:
        return None
    if schema.items:
        return [some_value(rng, schema.items) for _ in range(rng.choice((0, 1, 16)))]
    if schema.keys and schema.values:
        entries = [(some_value(rng, schema.keys), some_value(rng, schema.values))]
        return Pairs(entries) if isinstance(entries[0][0], (list, dict, Pairs)) else dict(entries)
    match schema.logical or schema.type:
        case "struct":
            return {name: some_value(rng, field) for name, field in schema.fields.items()}
        case "Decimal":
            return Decimal(f"{some_integer(rng, 200)}e{-schema.scale}")
        case "Date":
            return EPOCH.date() + timedelta(days=some_integer(rng, 20))
        case "Time":
            return (EPOCH + timedelta(milliseconds=rng.randrange(86_400_000))).time()
        case "Timestamp":
            return EPOCH + timedelta(milliseconds=some_integer(rng, 46))
        case "boolean":
            return rng.random() < 0.5
        case "float" | "double":
            return rng.choice((-0.0, 1.0, float("inf"), float("nan"), rng.random()))
        case "string":
            return "".join(rng.choices("a\0\u00e9\ufeff\U0001f980", k=rng.choice((0, 9, 300))))
        case "bytes":
            return rng.randbytes(rng.choice((0, 9, 300)))
    return some_integer(rng, int(schema.type.removeprefix("int")))


class CodecTest(unittest.TestCase):
    def test_a_value_comes_back_with_or_without_its_schema(self) -> None:
        for seed in SEEDS:
            rng = random.Random(seed)
            schema = some_schema(rng)
            value = some_value(rng, schema)
            for used in (schema, None):
                # As text, which tells 1 from 1.0 and 1.0 from 1.00, and takes NaN for itself.
                self.assertEqual(repr(unpack(pack(value, used), used)), repr(value), f"seed {seed}")

    def test_without_a_schema_the_bytes_are_those_of_the_contract(self) -> None:
        known = [
            (Int8(-1), "d401ff"),
            (Int16(2), "d5020002"),
            (Int32(3), "d60300000003"),
            (Float32(1), "ca" + struct.pack(">f", 1).hex()),
            (Decimal("-1.28"), "c705040000000280"),
            (date(1969, 12, 31), "d605ffffffff"),
            (time(0, 0, 0, 1000), "d60600000001"),
            (EPOCH, "d7070000000000000000"),
            (Pairs([(1, None), (True, None)]), "8201c0c3c0"),
        ]
        for value, packed in known:
            self.assertEqual(pack(value, None).hex(), packed)
            self.assertEqual(pack(unpack(bytes.fromhex(packed), None), None).hex(), packed)

    def test_what_does_not_fit_is_a_bad_record(self) -> None:
        point = Schema.struct({"x": Schema.of("int8")})
        endless: list[Value] = []
        endless.append(endless)
        cases: list[tuple[Value, Schema | None, str]] = [
            ({"x": 128}, point, "field 'x': the number is out of range for int8"),
            ({"x": True}, point, "the schema says int8, but the value is bool"),
            ({"x": 1, "y": 2}, point, "no field 'y'"),
            ({}, point, "field 'x' is missing"),
            (Decimal("0.125"), Schema.decimal(2), "Round it first"),
            (0.5, Schema.decimal(2), "the value is float"),
            (EPOCH, Schema.date(), "the value is datetime"),
            (Decimal("NaN"), None, "finite"),
            (2**63, None, "out of range"),
            (Int8(200), None, "out of range"),
            ("\ud800", None, "Unicode"),
            ({1}, None, "no type for set"),
            (endless, None, "nested"),
        ]
        for value, schema, words in cases:
            with self.assertRaisesRegex(BadRecord, words):
                pack(value, schema)


def shown(record: Record) -> str:
    headers = [(header.name, header.value, header.schema) for header in record.headers]
    return repr((record.topic, record.partition, record.timestamp, record.value, record.value_schema, headers))


class BatchTest(unittest.TestCase):
    def test_records_cross_while_schema_numbers_are_reused_and_batches_given_up(self) -> None:
        rng, sender, receiver, highest = random.Random(1), Sender(), Receiver(), 0
        for _ in range(15):
            records = []
            for _ in range(400):
                schema = rng.choice(SCALARS).named(str(rng.random())) if rng.random() < 0.9 else some_schema(rng, 1)
                value, number = some_value(rng, schema), rng.choice((None, 0, 2**31 - 1))
                headers = [Header("h\u00e9", value, schema)] * rng.randrange(3)
                topic = rng.choice("abc")
                records.append(Record(topic, value, value_schema=schema, headers=headers, partition=number))
            BatchWriter(sender).push(records[0])
            writer = BatchWriter(sender)
            for record in records:
                writer.push(record)
            batch = writer.finish()
            highest = max(highest, *(defined.id for defined in batch.schemas))
            self.assertEqual([*map(shown, receiver.receive(batch, Record))], [*map(shown, records)])
        self.assertLess(batch.schemas[-1].id, highest)

    def test_a_rejected_record_leaves_no_output(self) -> None:
        class Repeat(Transform):
            def apply(self, record: Record) -> Iterator[Record]:
                yield from [record] * record.value
                if record.value == 1:
                    yield record.replace(value=object())

        writer = BatchWriter(Sender())
        for times in (2, 1, 0, 3):
            writer.push(Record("t", times))
        done = TransformTask(Repeat({})).apply(writer.finish())
        self.assertEqual([record.value for record in Receiver().receive(done.batch, Record)], [2, 2, 3, 3, 3])
        self.assertEqual((done.inputs, [rejection.index for rejection in done.rejections]), ([0, 0, 3, 3, 3], [1]))

    def test_an_async_method_is_refused(self) -> None:
        class Later(Transform):
            name, version = "Later", "1"

            async def apply(self, record: Record) -> None:  # type: ignore[override]
                pass

        with self.assertRaisesRegex(TypeError, "must not be async"):
            export(Later)
