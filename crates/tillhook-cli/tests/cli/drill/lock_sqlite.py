"""Takes a SQLite database's write lock, and leaves a child holding it for as long as the marker file exists."""

import os
import sqlite3
import sys
import time
from pathlib import Path

database, marker = sys.argv[1], Path(sys.argv[2]).absolute()
locked, report_locked = os.pipe()
if os.fork():
    os.close(report_locked)
    sys.exit(0 if os.read(locked, 1) else 1)

connection = sqlite3.connect(database, timeout=100, isolation_level=None)
connection.execute("BEGIN IMMEDIATE")
marker.touch()
os.write(report_locked, b".")
while marker.exists():
    time.sleep(0.02)
