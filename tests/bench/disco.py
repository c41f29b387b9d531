"""TVM Disco as a peer: a process session of two workers, which times itself when asked.

It lives in a process and an environment of its own (disco_driver.py), and sleeps between turns.
A call is `testing.add_one`, which is C++, on both workers. A sync waits for both.
"""

import subprocess
from pathlib import Path

from measure import ENVS, Missing

NAME = "TVM Disco"
PYTHON = ENVS / "bench/bin/python"


class Session:
    """Each method gives seconds, and fails if a worker's result is wrong."""

    def __init__(self) -> None:
        if not (ENVS / "bench/requirements.txt").exists():
            raise Missing(f"{NAME} is not installed; `deploy/install-deps bench` does that")

        command = [PYTHON, Path(__file__).with_name("disco_driver.py")]
        self.driver = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.communicate()

    def round_trips(self, count: int) -> float:
        """For `count` calls, each followed by a sync."""
        return self.ask("round_trips", count)

    def pipelined(self, count: int) -> float:
        """For `count` calls, each on the last one's result, and then one sync."""
        return self.ask("pipelined", count)

    def start(self) -> float:
        """From asking for another session, with tvm imported, to a result from both its workers."""
        return self.ask("start")

    def ask(self, *words: object) -> float:
        print(*words, file=self.driver.stdin, flush=True)
        if not (answer := self.driver.stdout.readline()):
            raise RuntimeError(f"{NAME} failed at {words[0]}")
        return float(answer)
