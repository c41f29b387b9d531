"""A client of a test's own controller that follows docs/protocol.md, and none of its manners."""

import contextlib
import socket
import struct

from support import PATIENCE

HELLO, CONNECT, SESSION, LEASE, REPORT, KEEP, FORGET, CLOSE = 0, 4, 5, 7, 18, 19, 21, 22
FREE, ALLOC, RESHAPE, READ, RELEASE, SYNC, CANCEL = 64, 67, 71, 77, 78, 79, 81
FETCH, UPLOAD, COMMIT, WINDOW, FILL = 16, 65, 66, 89, 90
BORROW, LAST, FRESH = range(3)
TENSOR, F32 = 1, 3


def pack(value):
    if value is None:
        return b"\xc0"
    if isinstance(value, int):
        return bytes([value]) if value < 128 else b"\xcf" + value.to_bytes(8, "big")
    if isinstance(value, str):
        return bytes([0xD9, len(value)]) + value.encode()
    if isinstance(value, bytes):
        return bytes([0xC4, len(value)]) + value
    return bytes([0x90 + len(value)]) + b"".join(map(pack, value))


def frame(*fields):
    body = pack(fields)
    return struct.pack("<I", len(body)) + body


def command(number, *rest, inputs=(), outputs=(), request=0):
    """Operands are pairs of a register and a use."""
    operands = [[4 * reg + use for reg, use in each] for each in (inputs, outputs)]
    return frame(number, None, *operands, request, None, 0, *rest)


class RawClient:
    """A session on all workers, whose register `reg` holds 64 KiB. It never reads again."""

    def __init__(self, daemons):
        self.link = socket.socket(socket.AF_UNIX)
        self.link.settimeout(PATIENCE)
        self.link.connect(daemons.url.removeprefix("ipc://"))
        self.link.sendall(frame(HELLO, 1, "raw") + frame(CONNECT))

        with self.link.makefile("rb") as incoming:
            while (body := incoming.read(struct.unpack("<I", incoming.read(4))[0]))[1] != LEASE:
                pass
        self.reg = int.from_bytes(body[3:11], "big")
        self.link.sendall(command(ALLOC, [F32, 1 << 14], outputs=[(self.reg, FRESH)]))

    def push(self, data):
        """Sends for as long as the controller goes on reading, and returns how much that was."""
        sent, data = 0, memoryview(data)
        self.link.settimeout(0.2)
        with contextlib.suppress(TimeoutError):
            while sent < len(data):
                sent += self.link.send(data[sent:])
        return sent

    def close(self):
        self.link.close()
