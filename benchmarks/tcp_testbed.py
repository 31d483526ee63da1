"""Plays one case of tcp_cases.py over the kernel's own TCP: python tcp_testbed.py RELAY 'CASE AS JSON'

Each site is a network namespace of this process, whose only device is a TUN that the relay serves. Nothing
joins them to the host's network, and they end with the process. It needs Linux, root and iproute2.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product

import networkx
from tcp_cases import links, names

CLONE_NEWNET, TUNSETIFF, TUN_WITHOUT_HEADER = 0x40000000, 0x400454CA, 0x1001
LEAST_QUEUE_BYTES = 64 * 1502
PORT = 9000


class Site:
    """A namespace, with one socket to listen on and one to dial with."""

    def __init__(self, number: int, congestion: str) -> None:
        self.address = (f"10.9.0.{number + 1}", PORT)
        if ctypes.CDLL(None).unshare(CLONE_NEWNET):
            raise SystemExit("making a network namespace needs root")
        self.device = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self.device, TUNSETIFF, struct.pack("16sH", b"wire", TUN_WITHOUT_HEADER))
        commands = f"address add {self.address[0]}/24 dev wire\nlink set wire txqueuelen 20000 up\n"
        subprocess.run(["ip", "-batch", "-"], input=commands, encoding="ascii", check=True)
        self.listener, self.dialler = socket.socket(), socket.socket()
        for each in (self.listener, self.dialler):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion.encode())
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.listener.bind(self.address)
        self.listener.listen(256)

    def dial(self, other: "Site") -> socket.socket:
        self.dialler.connect(other.address)
        return self.dialler

    def answer(self) -> socket.socket:
        return self.listener.accept()[0]


def wiring(case: dict, sites: dict[str, Site]) -> str:
    """The network as the relay reads it. Routes have the fewest hops, so a ring's neighbours talk directly."""
    graph, hops = networkx.DiGraph(), []
    for a, b, out, back, latency, loss in links(case):
        for ends, rate in (((a, b), out), ((b, a), back)):
            graph.add_edge(*ends, number=len(hops))
            hops.append([rate, latency, max(LEAST_QUEUE_BYTES, rate * case["buffer_s"] / 8), loss])
    paths = (networkx.shortest_path(graph, *ends) for ends in product(sites, sites))
    routes = [[len(path) - 1, *(graph[a][b]["number"] for a, b in pairwise(path))] for path in paths]
    rows = [[len(sites), len(hops)], [site.device for site in sites.values()], *hops, *routes]
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def receive(connection: socket.socket, size: int) -> None:
    room = bytearray(min(size, 1 << 20))
    while size:
        if not (arrived := connection.recv_into(room, min(size, len(room)))):
            raise ConnectionError("the other end closed the connection")
        size -= arrived


def rounds(case: dict, sites: dict[str, Site], model: bytes) -> list[Callable[[], None]]:
    all_answered = threading.Barrier(len(case["agencies"]))

    def agency(name: str, seconds: float) -> None:
        connection = sites[name].dial(sites["hub"])
        for _ in range(case["rounds"]):
            receive(connection, len(model))
            time.sleep(seconds)
            connection.sendall(model)

    def serve() -> None:
        connection = sites["hub"].answer()
        for _ in range(case["rounds"]):
            connection.sendall(model)
            receive(connection, len(model))
            all_answered.wait()

    own = zip(names(case), case["agencies"], strict=True)
    tasks = [lambda name=name, terms=terms: agency(name, terms["compute_s"]) for name, terms in own]
    return tasks + [serve] * len(tasks)


def consensus(case: dict, sites: dict[str, Site], model: bytes) -> list[Callable[[], None]]:
    def node(site: Site, following: Site) -> None:
        # A thread for each neighbour, so that neither's handshake or full buffer holds up the other.
        with ThreadPoolExecutor(1) as ahead, ThreadPoolExecutor(1) as behind:
            peers = {ahead: ahead.submit(site.dial, following), behind: behind.submit(site.answer)}
            for _ in range(case["rounds"]):
                for sender, peer in peers.items():
                    sender.submit(lambda peer=peer: peer.result().sendall(model))
                with ThreadPoolExecutor(2) as readers:
                    list(readers.map(lambda peer: receive(peer.result(), len(model)), peers.values()))

    ring = list(sites.values())
    return [lambda pair=pair: node(*pair) for pair in pairwise([*ring, ring[0]])]


def play(relay_program: str, case: dict) -> dict:
    coordinated = "hub_bps" in case
    hosts = names(case) + ["hub"] * coordinated
    sites = {name: Site(number, case["congestion"]) for number, name in enumerate(hosts)}
    tasks = (rounds if coordinated else consensus)(case, sites, bytes(int(case["model_bytes"])))
    # Other work on the machine must not make the links late.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(20))
    devices = [site.device for site in sites.values()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "ascii"}
    with subprocess.Popen([relay_program], pass_fds=devices, **pipes) as relay:
        relay.stdin.write(wiring(case, sites))
        relay.stdin.flush()
        time.sleep(0.2)
        began = time.monotonic()
        with ThreadPoolExecutor(len(tasks)) as threads:
            list(threads.map(lambda task: task(), tasks))
        seconds = time.monotonic() - began
        return {"seconds": seconds, "relay_late_s": float(relay.communicate()[0])}


if __name__ == "__main__":
    print(json.dumps(play(sys.argv[1], json.loads(sys.argv[2]))))
