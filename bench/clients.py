"""Outside clients on loopback, each with one request at a time."""

import contextlib
import heapq
import select
import socket
import subprocess
import time
from collections.abc import Callable

from systems import BenchError

HOST = "127.0.0.1"
PATIENCE_S = 60


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def await_port(port: int, server: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + PATIENCE_S
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.02)
    raise BenchError(f"the server did not start: {server.args!r}")


def drive(
    port: int, request: bytes, is_whole: Callable[[bytes], bool], *, clients: int, seconds: float, pace_s: float = 0
) -> list[float]:
    """Returns each reply's wait in ms. A client sends when it has its reply, but no more often than every `pace_s`."""
    with contextlib.ExitStack() as stack:
        poller = stack.enter_context(select.epoll())
        sockets = {}
        for _ in range(clients):
            connection = stack.enter_context(socket.create_connection((HOST, port)))
            sockets[connection.fileno()] = connection
            poller.register(connection, select.EPOLLIN)

        start = time.perf_counter()
        due = [(start + pace_s * number / clients, fd) for number, fd in enumerate(sockets)]
        waiting: dict[int, tuple[float, bytes]] = {}
        waits_ms = []
        while due or waiting:
            while due and due[0][0] <= (now := time.perf_counter()):
                fd = heapq.heappop(due)[1]
                waiting[fd] = now, b""
                sockets[fd].sendall(request)
            ready = poller.poll(max(0, due[0][0] - time.perf_counter()) if due else PATIENCE_S)
            if not ready and not due:
                raise BenchError("the server stopped answering")
            for fd, _ in ready:
                if not (more := sockets[fd].recv(1 << 16)):
                    raise BenchError("the server closed a connection")
                sent, reply = waiting[fd] = waiting[fd][0], waiting[fd][1] + more
                if is_whole(reply):
                    now = time.perf_counter()
                    waits_ms.append((now - sent) * 1000)
                    del waiting[fd]
                    if (again := max(now, sent + pace_s)) < start + seconds:
                        heapq.heappush(due, (again, fd))
    return waits_ms
