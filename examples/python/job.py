"""Fills and queries an SQLite table, then runs a subprocess.

usage: job.py [ROWS] [CHILDREN] [fixed|wal]
"""

import sqlite3
import subprocess
import sys
from pathlib import Path

rows = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
children = int(sys.argv[2]) if len(sys.argv) > 2 else 1

Path("data/orders.db").unlink(missing_ok=True)
database = sqlite3.connect("data/orders.db", isolation_level=None)
if "wal" in sys.argv:
    database.executescript("pragma locking_mode = exclusive; pragma journal_mode = wal")
database.execute("pragma synchronous = off")
database.execute("create table orders (id integer primary key, cents integer)")
if "fixed" in sys.argv:
    database.execute("begin")
for order in range(rows):
    database.execute("insert into orders values (?, ?)", (order, order * 37 % 1000))
database.commit()
print(database.execute("select count(*), sum(cents) from orders").fetchone(), flush=True)
for _ in range(children):
    subprocess.run(["/usr/bin/uname", "-s"], check=True)
