"""The far side of disco.py: reads the name of a timing on each line, and prints its seconds."""

import ctypes
import functools
import importlib.util
import os
import runpy
import sys
import time
from pathlib import Path

WORKERS = 2


def load_disco():
    """The wheel does not load the library that has Disco in it."""
    # Disco needs neither the compiler nor ml_dtypes, which would treble its time to start.
    os.environ["TVM_USE_RUNTIME_LIB"] = "1"
    sys.modules["ml_dtypes"] = None

    importlib.import_module("tvm_ffi")
    folder = Path(importlib.util.find_spec("tvm").origin).parent / "lib"
    for name in ("libtvm_runtime.so", "libtvm_runtime_extra.so"):
        ctypes.CDLL(folder / name, ctypes.RTLD_GLOBAL)
    return importlib.import_module("tvm.runtime.disco")


def open_session():
    """Worker 0 is a thread of this process. Each other one runs this file."""
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    session = load_disco().ProcessSession(WORKERS, entrypoint=Path(__file__).stem)
    return session, session.get_global_func("testing.add_one")


lasting_session = functools.cache(open_session)


def check(register, expected):
    results = [register.debug_get_from_remote(worker) for worker in range(WORKERS)]
    assert results == [expected] * WORKERS, f"Disco gave {results}, not {expected}"


def round_trips(count):
    session, add_one = lasting_session()
    total, began = 0, time.perf_counter()
    for _ in range(count):
        total = add_one(total)
        for worker in range(WORKERS):
            session._sync_worker(worker)
    seconds = time.perf_counter() - began

    check(total, count)
    return seconds


def pipelined(count):
    session, add_one = lasting_session()
    total, began = 0, time.perf_counter()
    for _ in range(count):
        total = add_one(total)
    session._sync_all()
    seconds = time.perf_counter() - began

    check(total, count)
    return seconds


def start():
    began = time.perf_counter()
    _session, add_one = open_session()
    result = add_one(0)
    check(result, 1)
    return time.perf_counter() - began


def main():
    load_disco()
    if len(sys.argv) > 1:
        runpy.run_module("tvm.exec.disco_worker", run_name="__main__")
        return

    timings = {timing.__name__: timing for timing in (round_trips, pipelined, start)}
    for name, *counts in map(str.split, sys.stdin):
        print(timings[name](*map(int, counts)), flush=True)


if __name__ == "__main__":
    main()
