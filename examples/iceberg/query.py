"""Waits until a table has the row with an id, and prints all rows: query.py TABLE_FOLDER ID"""

import sys
import time
from pathlib import Path

from pyiceberg.table import StaticTable

folder, wanted = sys.argv[1:]
for _ in range(600):
    if Path(folder, "metadata/version-hint.text").exists():
        rows = StaticTable.from_metadata(folder).scan().to_arrow().sort_by("id").to_pylist()
        if any(row["id"] == int(wanted) for row in rows):
            for row in rows:
                print(*row.values())
            sys.exit()
    time.sleep(0.2)
sys.exit("The row has not arrived. See worker.log")
