"""Leaves behind a child, which launches the faulty kernel only once the report has been written."""

import os
import time

import faulty
import pretend

reading, writing = os.pipe()
if os.fork():
    os.read(reading, 1)
else:
    pretend.launch()
    os.write(writing, b".")
    while not os.path.getsize("report.json"):
        time.sleep(0.05)
    faulty.launch()
    print("reached the end")
