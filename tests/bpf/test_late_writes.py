"""The mount makes a server's log writer wait in its write while that spares its other connections, and only then."""

import mmap
import os
import struct
import threading
import time
from pathlib import Path

import pytest

from bpf.channel import unique_name
from bpf.control import promised
from bpf.stage import idle, spawn
from bpf.syscalls import Aio, Ring, rename_self
from harness import wait_until

CONNECTIONS = 3
WRITES, IS_QUIET, IS_BURSTING = range(3)


def start_thread(body):
    threading.Thread(target=body).start()


class Server:
    """One connection commits over and over. The others reply all the time, with how many commits have returned."""

    def __init__(self, stage, start=start_thread, ring=None, syncs=True, record=b"x", batch=1, pause_s=0.02):
        self.stage, self.log, self.syncs, self.record = stage, unique_name(), syncs, record
        self.batch, self.pause_s = batch, pause_s
        self.replies, self.orders, self.news = stage.line(), stage.line(), stage.line()
        self.newest_reply = 0
        self.pid = stage.member(lambda: self._serve(start, ring))

    def _serve(self, start, ring):
        self.file = os.open(self.log, os.O_RDWR | os.O_CREAT)
        self.reading = os.open(self.log, os.O_RDONLY)
        memory = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE if start is start_thread else mmap.MAP_SHARED)
        self.shared = memoryview(memory).cast("Q")
        ring = ring and ring()
        for body in [self._commit, *[self._reply] * CONNECTIONS]:
            start(body)
        order = os.read(self.orders.reader, 1)
        if order == b"r":
            if ring:
                ring.do(ring.READ, self.reading, bytearray(1 << 16))
            else:
                os.read(self.reading, 1 << 16)
            self.news.say()
        elif order == b"b":
            self.shared[IS_BURSTING] = 1
            rename_self(b"bursting")
        else:
            self.shared[IS_QUIET] = 1
            rename_self(b"quiet")
            wanted = self.shared[WRITES] + 300
            while self.shared[WRITES] < wanted:
                time.sleep(0.01)
            self.news.say()
        idle()

    def _commit(self):
        while not self.shared[IS_BURSTING]:
            for _ in range(self.batch):
                os.write(self.file, self.record)
            if self.syncs:
                os.fdatasync(self.file)
            self.shared[WRITES] += 1
            time.sleep(0.0005 if self.shared[IS_QUIET] else self.pause_s)
        for _ in range(100):
            os.write(self.file, self.record)
        self.news.say()
        idle()

    def _reply(self):
        while not self.shared[IS_QUIET]:
            os.write(self.replies.writer, struct.pack("Q", self.shared[WRITES]))
            time.sleep(0.001)
        idle()

    def order(self, word):
        os.write(self.orders.writer, word[:1].encode())
        wait_until(lambda: Path(f"/proc/{self.pid}/comm").read_text() == f"{word}\n", "the order to be read")

    def hear_replies(self, duration_s):
        """Returns how many came."""
        count, end = 0, time.monotonic() + duration_s
        while self.replies.has_news(max(0, end - time.monotonic())):
            numbers = memoryview(os.read(self.replies.reader, 1 << 16)).cast("Q")
            count, self.newest_reply = count + len(numbers), max(self.newest_reply, *numbers)
            if time.monotonic() > end:
                break
        return count

    def stall_in_a_late_write(self, awaits_commit=True):
        """Stalls the disk at a moment when a commit waits and the other connections go on replying."""

        def try_once():
            self.stage.disk.resume()
            self.hear_replies(0.3)
            self.stage.disk.stall(30)
            if awaits_commit:
                self.stage.await_stalled_commit()
            self.hear_replies(0.1)
            return self.hear_replies(0.1) >= CONNECTIONS

        wait_until(try_once, "replies to pass a stalled commit")


SERVERS = {
    "threads": {},
    "processes": {"start": spawn},
    "threads with AIO": {"ring": Aio},
    "no sync": {"syncs": False},
    "batches": {"batch": 2, "pause_s": 0.008},
}


@pytest.mark.parametrize("kind", SERVERS)
def test_replies_pass_while_a_commit_waits(stage, kind):
    server = Server(stage, **SERVERS[kind])

    def is_shown_as_late():
        server.hear_replies(0.1)
        return [file["file"] for file in stage.mount.status()["late_writes"]["files"]] == [server.log]

    wait_until(is_shown_as_late, "the choice to show in the status")
    server.stall_in_a_late_write()
    assert stage.disk.status()["flush_waiting"]


def no_reply_tells_of_a_lost_commit(stage, kind):
    server = Server(stage, **SERVERS[kind])
    server.stall_in_a_late_write(awaits_commit=False)  # the control's writer asks for none
    return stage.survivors(server.log)[0] >= server.newest_reply > 0


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_late_write_returns_only_once_it_is_durable(stage, kind):
    assert no_reply_tells_of_a_lost_commit(stage, kind)


def test_control_late_write_that_does_not_wait_is_lost(make_stage, mechanism):
    stage = make_stage(faults=["tracker_cuts:late write" if mechanism == "gate" else "tracker_holds_nothing"])
    assert not no_reply_tells_of_a_lost_commit(stage, "threads")


# In compat mode the unanswered write keeps its page locked, so the reader waits with or without a dependency.
@pytest.mark.parametrize("mechanism", ["gate"], indirect=True)
@pytest.mark.parametrize("ring", [None, Ring, Aio], ids=["read", "io_uring", "AIO"])
@pytest.mark.control("tracker_cuts:file on the mount", "tracker_cuts:io_uring")
def test_reader_of_a_late_write_depends_on_it(stage, ring):
    server = Server(stage, ring=ring)
    server.stall_in_a_late_write()
    os.write(server.orders.writer, b"r")
    promised(not server.news.has_news(0.3))
    stage.disk.resume()
    server.news.hear()


# In compat mode each request waits for its own answer.
@pytest.mark.parametrize("mechanism", ["gate"], indirect=True)
def test_late_write_of_several_requests_takes_one_commit(stage):
    server = Server(stage, record=bytes(5000))  # the kernel sends the rest of an uncached page by itself

    def figures():
        server.hear_replies(0.1)
        status = stage.mount.status()
        return status["late_writes"]["count"], status["requests"].get("write", 0), status["commits"]["count"]

    wait_until(lambda: figures()[0] > 0, "the first late write")
    before = figures()
    wait_until(lambda: figures()[0] >= before[0] + 30, "30 late writes", timeout=120)
    _, requests, commits = (new - old for new, old in zip(figures(), before, strict=True))
    assert commits < 0.75 * requests  # two requests to a write


@pytest.mark.parametrize("kind", ["threads", "batches"])
def test_writes_are_early_again_once_nobody_else_replies(stage, kind):
    server = Server(stage, **SERVERS[kind])
    server.stall_in_a_late_write()
    before = stage.commits()
    server.order("quiet")
    stage.disk.resume()
    server.news.hear()
    assert stage.commits() - before <= 30


def share_of_late_writes(stage, batch):
    """Of a server that commits so seldom that few of its replies would wait."""
    server = Server(stage, batch=batch, pause_s=0.1)

    def figures_after(commits):
        wait_until(lambda: server.hear_replies(0.1) and server.newest_reply >= commits, "the commits", timeout=60)
        status = stage.mount.status()
        return status["late_writes"]["count"], status["requests"]["write"]

    before = figures_after(10)
    late, writes = (new - old for new, old in zip(figures_after(30), before, strict=True))
    return late / writes


def test_batches_stay_early_where_replies_gain_little(stage):
    assert share_of_late_writes(stage, batch=2) < 0.5


def test_control_single_writes_are_late_there(stage):
    assert any(share_of_late_writes(stage, batch=1) >= 0.5 or stage.end_members() for _ in range(3))


def test_burst_of_writes_that_are_never_synced_is_early(stage):
    server = Server(stage, syncs=False)
    server.stall_in_a_late_write()
    before = stage.mount.status()["late_writes"]["count"]
    server.order("bursting")
    stage.disk.resume()
    server.news.hear()
    assert stage.mount.status()["late_writes"]["count"] - before <= 3


def test_connections_that_queue_for_one_row_share_their_commits(stage):
    """Each commits under one lock and then replies. Late writes would take a commit each."""
    connections, rounds, replies = 8, 25, stage.line()

    def serve():
        file, row = os.open(unique_name(), os.O_WRONLY | os.O_CREAT), threading.Lock()

        def connection():
            for _ in range(rounds):
                with row:
                    os.write(file, b"x")
                    os.fdatasync(file)
                replies.say()

        for _ in range(connections):
            start_thread(connection)
        idle()

    before = stage.commits()
    stage.member(serve)
    replies.hear(connections * rounds)
    assert stage.commits() - before <= connections * rounds // 2
