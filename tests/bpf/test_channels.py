"""Three checks for each channel: it is safe, it is free, and it is precise."""

import ctypes
import mmap
import os
import random

import pytest

from bpf import file_channels, process_channels, stream_channels  # noqa: F401 (they fill the table)
from bpf.channel import TABLE, unique_name
from bpf.control import controlled, promised
from bpf.stage import await_sleep, idle, spawn
from bpf.syscalls import AT_EMPTY_PATH, address_of, call

EXCHANGES = 1000
A_FEW_COMMITS = 4


def channels(condition=lambda kind: True):
    """Those with the same routes come together, so that their controls share a mount."""
    kinds = sorted(filter(condition, TABLE.values()), key=lambda kind: kind.routes)
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.__name__)


class Reaction:
    def __init__(self, fd):
        self.fd = fd

    def __call__(self):
        os.write(self.fd, b"x")


class Pair:
    """Members A and B. On cue A changes a file and tells B, `rounds` times, and then the observer is told."""

    def __init__(self, stage, kind, rounds=1, changes=True):
        self.file = unique_name()
        self.cue, self.news = stage.line(), stage.line()
        self._ready, self._rounds, self._changes = stage.line(), rounds, changes
        group = stage.member(lambda: self._start(kind(rounds)))
        self._ready.hear(2)
        stage.settle()
        await_sleep(group)  # some channels become carriers only when B starts to read

    def _start(self, channel):
        file = os.open(self.file, os.O_WRONLY | os.O_CREAT)
        self._change = (lambda: os.write(file, b"x")) if self._changes else (lambda: None)
        self._turn_over, turn_over_writer = os.pipe()
        self._b_may_start, self._start_b = os.pipe()
        self._react = Reaction(self.news.writer if self._rounds == 1 else turn_over_writer)
        spawn(lambda: self._be_b(channel))
        self._be_a(channel)

    def _be_a(self, channel):
        channel.become_sender()
        os.write(self._start_b, b"x")
        self._ready.say()
        self.cue.listen()
        for turn in range(self._rounds):
            channel.tell(turn, self._change, self._react)
            if self._rounds > 1:
                os.read(self._turn_over, 1)
        if self._rounds > 1:
            self.news.say()
        idle()

    def _be_b(self, channel):
        channel.become_receiver()
        os.read(self._b_may_start, 1)
        self._ready.say()
        for turn in range(self._rounds):
            channel.hear(turn, self._change, self._react)
        idle()


def survives_a_cut_at_the_news(stage, kind):
    pair = Pair(stage, kind)
    pair.cue.say()
    pair.news.hear()
    return stage.survivors(pair.file) == [1]


@channels()
def test_safe(stage, kind):
    assert survives_a_cut_at_the_news(stage, kind)


def commits_forced(stage, kind, rounds):
    pair = Pair(stage, kind, rounds)
    before = stage.mount.status()["commits"]
    pair.cue.say()
    pair.news.hear(timeout_s=900)
    status = stage.mount.status()
    after = status["commits"]
    print("triggers:", before["by_trigger"], "then", after["by_trigger"], "forced by", status["forced_by"])
    on_the_clock = after["by_trigger"]["timer"] - before["by_trigger"]["timer"]
    return after["count"] - before["count"] - on_the_clock


@channels(lambda kind: kind.free)
def test_free(stage, kind):
    assert commits_forced(stage, kind, EXCHANGES) <= A_FEW_COMMITS


def test_channels_that_hash_alike_are_all_followed(stage):
    """With one slot for each hash, about seven of these would find theirs taken."""
    cue, news = stage.line(), stage.line()

    def tell_each():
        channels = [os.eventfd(0) for _ in range(2000)]
        file = os.open(unique_name(), os.O_WRONLY | os.O_CREAT)
        news.say()
        cue.listen()
        for channel in channels:
            os.write(file, b"x")
            os.eventfd_write(channel, 1)
        news.say()
        idle()

    stage.member(tell_each)
    news.hear()
    before = stage.mount.status()["commits"]["by_trigger"]["output"]
    cue.say()
    news.hear(timeout_s=900)
    assert stage.mount.status()["commits"]["by_trigger"]["output"] - before <= 2


def test_control_channel_that_is_not_followed_forces_commits(stage):
    assert commits_forced(stage, next(kind for kind in TABLE.values() if not kind.free), 20) > A_FEW_COMMITS


def bystanders_speak_during_a_stall(stage, kind):
    """One pair depends on a stalled commit. Another, which has seen nothing, uses a channel of the same kind."""
    dependent = Pair(stage, kind)
    bystanders = Pair(stage, kind if kind.own_stamp else stream_channels.Pipe, changes=False)
    stage.disk.stall(30)
    dependent.cue.say()
    stage.await_stalled_commit()
    held_before = len(stage.held())
    bystanders.cue.say()
    while not bystanders.news.has_news(0.05) and len(stage.held()) <= max(held_before, 1):
        pass
    assert not dependent.news.has_news()
    spoke = bystanders.news.has_news()
    stage.disk.resume()
    dependent.news.hear()
    return spoke


# A sender that tells through a file changes that file, so it is no bystander.
@channels(lambda kind: not issubclass(kind, file_channels.FileData))
def test_precise(stage, kind):
    assert bystanders_speak_during_a_stall(stage, kind)


@pytest.mark.parametrize("paged_in", [True, False], ids=["path in memory", "path not in memory"])
def test_reader_of_an_unchanged_file_is_a_bystander(stage, paged_in):
    """glibc's fstat is a call with an empty path, which compat mode's hook cannot page in."""
    name, ready, cue, news = unique_name(), stage.line(), stage.line(), stage.line()
    stage.mount.sh(f"head -c 100000 /dev/zero > {name}")

    def read_and_tell():
        file, path = os.open(name, os.O_RDONLY), mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)
        os.read(file, 1 << 20)  # the stalled disk could not serve it
        if paged_in:
            path[0] = 0
        ready.say()
        cue.listen()
        assert len(os.pread(file, 1 << 20, 0)) == 100000
        call("newfstatat", file, address_of(path), ctypes.create_string_buffer(256), AT_EMPTY_PATH)
        news.say()

    stage.member(read_and_tell)
    ready.hear()
    dependent = Pair(stage, file_channels.FileData)
    stage.disk.stall(30)
    dependent.cue.say()
    stage.await_stalled_commit()
    cue.say()
    news.hear(timeout_s=5)


def random_graph_loses(stage, seed):
    """Each member hears from some earlier ones, may change its file, and tells some later ones. The last one tells
    the observer. Returns how many of the changes that led up to that are lost."""
    rng = random.Random(seed)
    count = rng.randint(4, 9)
    kinds = [kind for kind in TABLE.values() if kind.plain and kind.free]
    edges = [
        (a, rng.randrange(a + 1, count), rng.choice(kinds)) for a in range(count - 1) for _ in range(rng.randint(1, 2))
    ]
    files = {node: unique_name() for node in rng.sample(range(count - 1), rng.randint(1, 2))}
    ready, cue, news = stage.line(), stage.line(), stage.line()

    def be(node, made):
        file = os.open(files[node], os.O_WRONLY | os.O_CREAT) if node in files else None
        incoming = [channel for _, b, channel in made if b == node]
        outgoing = [channel for a, _, channel in made if a == node]
        for channel in outgoing:
            channel.become_sender()
        for channel in incoming:
            channel.become_receiver()
        ready.say()
        cue.listen()
        for channel in incoming:
            channel.receive(0)
        if file is not None:
            os.write(file, b"x")
        for channel in outgoing:
            channel.send(0)
        if node == count - 1:
            news.say()
        idle()

    def start():
        made = [(a, b, kind(1)) for a, b, kind in edges]
        for node in range(count):
            spawn(lambda node=node: be(node, made))
        idle()

    stage.member(start)
    ready.hear(count)
    stage.settle()
    cue.say(count)
    news.hear()
    return stage.survivors(*files.values()).count(0)


@pytest.mark.parametrize("seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(10, 300))])
def test_random_graph_is_safe(stage, seed):
    assert random_graph_loses(stage, seed) == 0


def test_control_random_graph_loses_data_if_nothing_is_held(make_stage):
    assert random_graph_loses(make_stage(faults=["tracker_holds_nothing"]), 0) > 0


@channels()
def test_control_cut_channel_loses_data(make_stage, kind):
    assert not survives_a_cut_at_the_news(make_stage(faults=[f"tracker_cuts:{route}" for route in kind.routes]), kind)


@pytest.mark.parametrize("name", ["FileData", "NewName", "Pipe", "ExitStatus", "AnonymousMemory", "Tcp"])
@controlled
def test_shared_precision_is_safe(make_stage, name):
    promised(survives_a_cut_at_the_news(make_stage("deps=shared"), TABLE[name]))


def test_control_shared_precision_holds_bystanders(make_stage):
    assert not bystanders_speak_during_a_stall(make_stage("deps=shared"), stream_channels.Pipe)
