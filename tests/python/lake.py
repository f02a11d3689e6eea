"""Reads with PyIceberg or PyArrow, and prints the rows as JSON: lake.py CATALOG ENDPOINT KEY SECRET ACTION NAME..."""

import json
import sys
import time
from datetime import date, datetime, timedelta, timezone
from datetime import time as time_of_day
from decimal import Decimal
from uuid import UUID

import pyarrow.fs
import pyarrow.parquet
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable

catalog_url, endpoint, key, secret, action, *names = sys.argv[1:]


def plain(value):
    """Gives bytes in hexadecimal, a date as days, and a time as microseconds."""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, datetime):
        since = value.replace(tzinfo=value.tzinfo or timezone.utc) - datetime.fromtimestamp(0, timezone.utc)
        return since // timedelta(microseconds=1)
    if isinstance(value, date):
        return (value - date(1970, 1, 1)).days
    if isinstance(value, time_of_day):
        return plain(datetime.combine(date(1970, 1, 1), value))
    return format(value, "f") if isinstance(value, Decimal) else str(UUID(str(value)))


def catalog():
    store = {"s3.endpoint": endpoint, "s3.access-key-id": key, "s3.secret-access-key": secret, "s3.region": "us-east-1"}
    return load_catalog("lake", type="rest", uri=catalog_url, **store)


def table(name):
    return StaticTable.from_metadata(name) if name.startswith("/") else catalog().load_table(name)


def write_copy(name):
    rows = table(name).scan().to_arrow()
    catalog().create_table(f"{name}_copy", rows.schema).append(rows)


def seconds_to_scan(name):
    scan = table(name).scan()
    began = time.monotonic()
    rows = sum(batch.num_rows for batch in scan.to_arrow_batch_reader())
    return {"rows": rows, "seconds": time.monotonic() - began}


def rows_of_object(name):
    store = pyarrow.fs.S3FileSystem(access_key=key, secret_key=secret, region="us-east-1", endpoint_override=endpoint)
    return pyarrow.parquet.ParquetFile(store.open_input_file(name)).read().to_pylist(maps_as_pydicts="strict")


ACTIONS = {
    "rows": lambda name: table(name).scan().to_arrow().to_pylist(maps_as_pydicts="strict"),
    "copy": write_copy,
    "scan": seconds_to_scan,
    "object": rows_of_object,
}
print(json.dumps([ACTIONS[action](name) for name in names], default=plain))
