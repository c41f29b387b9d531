"""What the CUDA driver shows. It is asked in a process of its own, so the caller never loads it."""

import ctypes
import json
import subprocess
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Cards:
    count: int = 0
    least_memory: int = 0
    fake: bool = False  # the driver is the stand-in of tests/fakes
    problem: str = ""  # why there are none


def ask_driver() -> Cards:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return Cards(problem=f"NVIDIA's driver does not load ({error})")

    count, card, memory, sizes = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t(), []
    code = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        code = code or driver.cuDeviceGet(ctypes.byref(card), index)
        code = code or driver.cuDeviceTotalMem_v2(ctypes.byref(memory), card)
        sizes.append(memory.value)
    if code or not sizes:
        return Cards(problem=f"NVIDIA's driver shows no card (CUresult {code})")
    return Cards(len(sizes), min(sizes), hasattr(driver, "fake_enqueue"))


def find() -> Cards:
    result = subprocess.run([sys.executable, __file__], stdout=subprocess.PIPE, check=False)
    if result.returncode != 0:
        return Cards(problem=f"asking NVIDIA's driver ended with status {result.returncode}")
    return Cards(**json.loads(result.stdout))


def objection(cards: Cards, rehearsal: bool) -> str | None:
    """Why these cards do not serve for a run on a GPU, or for a rehearsal of one."""
    if cards.count == 0:
        return f"there is no GPU: {cards.problem}"
    if cards.fake and not rehearsal:
        return "there is no GPU: libcuda.so.1 is the stand-in of tests/fakes"
    if rehearsal and not cards.fake:
        return "a rehearsal needs the stand-ins of tests/fakes on LD_LIBRARY_PATH"
    return None


if __name__ == "__main__":
    print(json.dumps(vars(ask_driver())))
