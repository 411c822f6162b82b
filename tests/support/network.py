"""Hosts of our own in network namespaces, bad links between them, and servers to put there."""

import atexit
import contextlib
import fcntl
import heapq
import os
import random
import select
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path


def sh(command, **options):
    subprocess.run(command.split(), check=True, capture_output=True, **options)


def reserved_port():
    """A port of loopback that the system gives to nobody else for as long as this process lives.

    It is for an address that must be known before its server starts, or while it is down. The
    socket that holds it never listens, so connections are refused until a server binds it with
    SO_REUSEADDR, as servers do. Any other server binds port 0, and the test reads its address.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    atexit.register(holder.close)
    return holder.getsockname()[1]


def certificate(folder, *addresses):
    """A self-signed one and its key."""
    cert, key = Path(folder, "cert.pem"), Path(folder, "key.pem")
    names = ",".join(f"IP:{address}" for address in addresses)
    sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        f"-subj /CN=test -addext subjectAltName={names} -keyout {key} -out {cert}"
    )
    return cert, key


class Host:
    """A namespace with no route out."""

    def __init__(self, name):
        self.name = f"smoothrl-{name}-{os.getpid()}"
        self.prefix = ["ip", "netns", "exec", self.name]

    def __enter__(self):
        sh(f"ip netns add {self.name}")
        self.sh("ip link set lo up")
        return self

    def __exit__(self, *_):
        for pid in subprocess.check_output(["ip", "netns", "pids", self.name]).split():
            with contextlib.suppress(OSError):
                os.kill(int(pid), 9)
        sh(f"ip netns del {self.name}")

    def sh(self, command, **options):
        sh(f"{' '.join(self.prefix)} {command}", **options)

    def start(self, *arguments, **options):
        return subprocess.Popen([*self.prefix, sys.executable, *map(str, arguments)], **options)

    def lose(self, percent):
        """Drop this share of the packets that reach it."""
        rule = f"numgen random mod 100 < {percent} drop" if percent < 100 else "drop"
        rules = (
            "flush ruleset\ntable inet bad { chain input { type filter hook input priority 0; "
            f"iifname != lo {rule}; }}; }}\n"
        )
        self.sh("nft -f -", input=rules.encode())


def join(one, its_address, other, other_address, delay_ms, jitter_ms):
    """A link that holds each packet back, in each direction, and keeps their order."""
    ends = []
    for host, own, peer in ((one, its_address, other_address), (other, other_address, its_address)):
        ends.append(end := os.open("/dev/net/tun", os.O_RDWR))
        name = f"t{os.getpid()}x{end}"
        fcntl.ioctl(
            end, 0x400454CA, struct.pack("16sH", name.encode(), 0x1001)
        )  # TUN, bare packets
        sh(f"ip link set {name} netns {host.name}")
        host.sh(f"ip address add {own} peer {peer} dev {name}")
        host.sh(f"ip link set {name} up")

    def relay():
        held, last, rng = [], dict.fromkeys(ends, 0.0), random.Random(0)
        with contextlib.suppress(OSError):
            while True:
                wait_sec = max(0, held[0][0] - time.monotonic()) if held else None
                for end in select.select(ends, [], [], wait_sec)[0]:
                    due = time.monotonic() + (delay_ms + rng.uniform(-jitter_ms, jitter_ms)) / 1000
                    last[end] = max(due, last[end] + 1e-6)
                    heapq.heappush(held, (last[end], ends[end == ends[0]], os.read(end, 65536)))
                while held and held[0][0] <= time.monotonic():
                    os.write(*heapq.heappop(held)[1:])

    threading.Thread(target=relay, daemon=True).start()


class Relay:
    """Passes connections on to a port of loopback, until it is cut."""

    def __init__(self, port):
        self._listener, self._port, self._open = socket.create_server(("127.0.0.1", 0)), port, []
        self.url = f"ws://127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_cut, self.bytes, self.cut_at = False, 0, []
        self.loses_all = False  # while neither end can tell
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, lasting=True):
        self.is_cut = lasting
        while self._open:
            with contextlib.suppress(OSError, IndexError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            near = self._listener.accept()[0]
            try:
                if self.is_cut:
                    raise OSError
                far = socket.create_connection(("127.0.0.1", self._port))
            except OSError:
                near.close()
                continue
            self._open += [near, far]
            for pair in ((near, far), (far, near)):
                pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes += len(data)
                if self.cut_at and self.bytes > self.cut_at[0]:
                    del self.cut_at[0]
                    self.cut(lasting=False)
                if not self.loses_all:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
