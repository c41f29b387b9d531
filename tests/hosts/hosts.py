"""Hosts on one machine: network namespaces on a bridge, with nftables between them.

This process first moves to a namespace of its own, which holds the bridge and has no way out. The
hosts' namespaces have no names and last only as long as their processes, which end with this one.
So nothing is left behind, however a run ends.
"""

import contextlib
import ctypes
import os
import subprocess

CLONE_NEWNET = 0x40000000
TETHER = ["setpriv", "--pdeathsig", "KILL"]


def run(*command, script=None):
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    subprocess.run(command, input=script, text=True, check=True, env=os.environ | {"PATH": path})


def configure(device, number):
    """Commands for `ip -batch`."""
    return f"""link set lo up
        address add 10.77.0.{number}/24 dev {device}
        address add fd77::{number}/64 dev {device} nodad
        link set {device} up
    """


def isolate():
    """Moves this thread, and those that it starts later, behind a new bridge. Raises OSError."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    bridge = "link add name switch address 02:77:00:00:00:01 type bridge\n"
    run("ip", "-batch", "-", script=bridge + configure("switch", 1))


class Host:
    """A namespace on the bridge. `enter` is the start of a command that runs in it."""

    def __init__(self, number):
        self.ipv4, self.ipv6 = f"10.77.0.{number}", f"fd77::{number}"
        self._keeper = subprocess.Popen(
            [*TETHER, "unshare", "--net", "sh", "-c", "echo; exec sleep infinity"],
            stdout=subprocess.PIPE,
        )
        assert self._keeper.stdout.readline(), "cannot make a network namespace"
        self.enter = ["nsenter", f"--net=/proc/{self._keeper.pid}/ns/net"]

        cable = f"""link add name port{number} type veth peer name cable netns {self._keeper.pid}
            link set port{number} master switch up
        """
        run("ip", "-batch", "-", script=cable)
        run(*self.enter, "ip", "-batch", "-", script=configure("cable", number))

    def close(self):
        self._keeper.kill()
        self._keeper.communicate()

    @contextlib.contextmanager
    def deaf_to(self, other):
        """Drops, without a word, the TCP packets that come from another host."""
        rules = f"""table inet partition {{
            chain incoming {{
                type filter hook input priority 0
                ip saddr {other.ipv4} meta l4proto tcp drop
                ip6 saddr {other.ipv6} meta l4proto tcp drop
            }}
        }}
        """
        run(*self.enter, "nft", "-f", "-", script=rules)
        try:
            yield
        finally:
            run(*self.enter, "nft", "delete", "table", "inet", "partition")
