"""A proxy that puts a controller at a distance from one client, and counts their round trips."""

import contextlib
import queue
import socket
import tempfile
import threading
import time


class Proxy:
    """Passes one connection from `url` on to `target`, an ipc:// URL, and adds `round_trip` seconds
    to each round trip. Its client must keep off shared memory, and close first.

    `turns` counts the times that the client has sent something after hearing something. It cannot
    have waited for more round trips than that.
    """

    def __init__(self, target, round_trip):
        self.turns = 0
        self._has_heard = False
        self._one_way = round_trip / 2
        self._threads = []
        self._stack = contextlib.ExitStack()

        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="dref-"))
        self.url = f"ipc://{folder}/proxy"
        self._listener = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(f"{folder}/proxy")
        self._listener.listen()
        self._start(self._accept, target.removeprefix("ipc://"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._stack.close()

    def _start(self, function, *arguments):
        self._threads.append(threading.Thread(target=function, args=arguments, daemon=True))
        self._threads[-1].start()

    def _accept(self, target):
        try:
            client = self._stack.enter_context(self._listener.accept()[0])
        except OSError:
            return
        controller = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        controller.connect(target)

        for source, sink in (client, controller), (controller, client):
            on_the_way = queue.SimpleQueue()
            self._start(self._receive, source, on_the_way, source is client)
            self._start(self._deliver, sink, on_the_way, sink is client)

    def _receive(self, source, on_the_way, is_client):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if is_client and self._has_heard:
                    self._has_heard = False
                    self.turns += 1
                on_the_way.put((time.monotonic() + self._one_way, data))
        on_the_way.put(None)

    def _deliver(self, sink, on_the_way, is_client):
        with contextlib.suppress(OSError):
            for due, data in iter(on_the_way.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                if is_client:
                    self._has_heard = True
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
