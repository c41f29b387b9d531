"""The limit that memory sets, as bandwidth.c finds it."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator

from measure import PROGRAMS


@contextlib.contextmanager
def memory_reader(size: int, threads: int) -> Iterator[Callable[..., float]]:
    """Gives a function that reports the fewest seconds in which the threads read `size` bytes.

    Given a number of passes, it reports their mean instead.
    """
    command = [PROGRAMS / "bandwidth", str(size), str(threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:

        def read(passes: int = 0) -> float:
            reader.stdin.write(b"%d\n" % passes)
            reader.stdin.flush()
            return float(reader.stdout.readline())

        yield read
