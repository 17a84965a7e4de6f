"""Launches the faulty kernel once in each of seven processes, and prints how the children ended."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys

from faulty import launch

ENDINGS = {
    "return": lambda: None,
    "exit": lambda: os._exit(3),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "crash": lambda: ctypes.string_at(8),
}


def child(ending):
    launch()
    ENDINGS[ending]()


def start(method, ending):
    process = multiprocessing.get_context(method).Process(target=child, args=(ending,))
    process.start()
    return process


if __name__ == "__main__":
    children = [start("fork", ending) for ending in ("return", "exit", "kill")]  # these compile at the same time
    launch()
    children += [start("fork", "crash"), start("spawn", "return")]
    isolated = subprocess.run([sys.executable, "-I", "faulty.py"])
    for process in children:
        process.join()
    print(*(process.exitcode for process in children), isolated.returncode)
