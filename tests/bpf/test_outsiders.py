"""A process that takes no dependency sees no change before it is durable, however it looks.

With the gate that is an exempt process. In compat mode it is also every process outside the trees.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import socket
import struct
import termios
import time

import pytest

from bpf.channel import new_file, unique_name
from bpf.control import controlled, promised
from bpf.stage import idle
from bpf.syscalls import AT_EMPTY_PATH, call, rename_self
from harness import run

AT_FDCWD, AT_STATX_DONT_SYNC = -100, 0x4000
NEW_SIZE = 8192
gate_only = pytest.mark.parametrize("mechanism", ["gate"], indirect=True)


def new_directory(stage):
    """With a file `old`, and all of that in the kernel's caches."""
    directory = stage.mount.path / unique_name()
    stage.mount.sh(f"mkdir {directory}; cd {directory}; printf %-4096s old > old; cat old; ls -l; ls new || :")
    return directory


def sees_during_a_stall(stage, change, prepare, before_change=lambda: None):
    """A member changes some other file, and then calls change(). An outsider has called prepare(), and now calls what
    that returned until it is true. It must be in the end."""
    ready, cue, own_cue, news = (stage.line() for _ in range(4))

    def look():
        sees = prepare()
        ready.say()
        own_cue.listen()
        while not sees():
            time.sleep(0.001)
        news.say()
        idle()

    def act():
        first = new_file()
        before_change()
        ready.say()
        cue.listen()
        os.write(first, b"x")
        change()
        ready.say()
        idle()

    stage.changer = stage.member(act)
    ready.hear()
    stage.outsider(look)
    ready.hear()
    stage.settle()
    stage.disk.stall(30)
    cue.say()
    stage.await_stalled_commit(or_else=ready.has_news)
    own_cue.say()
    seen = news.has_news(0.15)
    stage.disk.resume()
    news.hear()
    return seen


def overwrite(directory):
    """And reads it back, so that the kernel has all that it may cache."""
    file = os.open(directory / "old", os.O_RDWR)
    os.pwrite(file, b"new".ljust(NEW_SIZE), 0)
    os.pread(file, 3, 0)
    os.fstat(file)


def make_name(directory):
    os.mkdir(directory / "new")
    os.stat(directory / "new")
    os.listdir(directory)


def cached_size(directory_fd, path, flags=0):
    status = ctypes.create_string_buffer(256)
    call("statx", directory_fd, bytes(path), flags | AT_STATX_DONT_SYNC, 0x7FF, status)
    return struct.unpack_from("Q", status, 40)[0]


def sent(file):
    sender, receiver = socket.socketpair()
    with sender, receiver:
        os.sendfile(sender.fileno(), file, 0, 3)
        return receiver.recv(3)


def spliced(file):
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as pipe, open(writer, "wb"):
        os.splice(file, writer, 3, offset_src=0)
        return pipe.read(3)


LOOKS = {
    "read": lambda file: os.pread(file, 3, 0) == b"new",
    "sendfile": lambda file: sent(file) == b"new",
    "splice": lambda file: spliced(file) == b"new",
    "map": lambda file: mmap.mmap(file, 3, prot=mmap.PROT_READ, flags=mmap.MAP_PRIVATE)[:] == b"new",
    "FIONREAD": lambda file: struct.unpack("i", fcntl.ioctl(file, termios.FIONREAD, bytes(4)))[0] == NEW_SIZE,
    "statx": lambda file: cached_size(file, b"", AT_EMPTY_PATH) == NEW_SIZE,
}


def as_exempt(prepare):
    return lambda: (rename_self(b"pipewire"), prepare())[1]


@pytest.mark.parametrize("opens", ["before", "after"])
@pytest.mark.parametrize("look", LOOKS)
@controlled
def test_open_file_shows_nothing_early(stage, look, opens):
    directory = new_directory(stage)

    def prepare():
        file = os.open(directory / "old", os.O_RDONLY) if opens == "before" else None
        return lambda: LOOKS[look](file or os.open(directory / "old", os.O_RDONLY))

    promised(not sees_during_a_stall(stage, lambda: overwrite(directory), as_exempt(prepare)))


@pytest.mark.parametrize("start", ["top", "directory"])
@controlled
def test_statx_that_asks_for_cached_attributes_shows_nothing_early(stage, start):
    directory = new_directory(stage)

    def prepare():
        os.chdir(directory)
        return lambda: cached_size(AT_FDCWD, directory / "old" if start == "top" else b"old") == NEW_SIZE

    promised(not sees_during_a_stall(stage, lambda: overwrite(directory), as_exempt(prepare)))


@controlled
def test_listing_that_goes_on_shows_nothing_early(stage):
    directory = new_directory(stage)

    def prepare():
        listed, entries = os.open(directory, os.O_RDONLY), ctypes.create_string_buffer(4096)
        call(217, listed, entries, 24)  # getdents64, with room for one entry
        position = os.lseek(listed, 0, os.SEEK_CUR)

        def sees():
            os.lseek(listed, position, os.SEEK_SET)
            size = call(217, listed, entries, 4096)
            return b"new\0" in entries.raw[:size]

        return sees

    promised(not sees_during_a_stall(stage, lambda: make_name(directory), as_exempt(prepare)))


def inotify(path, events):
    watch = call("inotify_init")
    call("inotify_add_watch", watch, bytes(path), events)
    return watch


def fanotify_of_mount(path, events):
    watch = call("fanotify_init", 0, os.O_RDONLY)
    call("fanotify_mark", watch, 0x11, events, AT_FDCWD, bytes(path))  # FAN_MARK_ADD | FAN_MARK_MOUNT
    return watch


MODIFY, ATTRIBUTES, CLOSE_WRITE, CREATE = 2, 4, 8, 0x100
EVENTS = {
    "write to the file": (lambda at: inotify(at / "old", MODIFY), overwrite),
    "write in the directory": (lambda at: inotify(at, MODIFY), overwrite),
    "chmod in the directory": (lambda at: inotify(at, ATTRIBUTES), lambda at: os.chmod(at / "old", 0o600)),
    "close in the directory": (lambda at: inotify(at, CLOSE_WRITE), lambda at: open(at / "old", "r+b").close()),
    "new name": (lambda at: inotify(at, CREATE), make_name),
    "write on the mount": (lambda at: fanotify_of_mount(at, MODIFY), overwrite),
}


@pytest.mark.parametrize("event", EVENTS)
@controlled
def test_notification_comes_after_the_commit(stage, event):
    directory, (watch, change) = new_directory(stage), EVENTS[event]

    def prepare():
        events = watch(directory)
        return lambda: select.select([events], [], [], 0)[0] and os.read(events, 4096)

    promised(not sees_during_a_stall(stage, lambda: change(directory), as_exempt(prepare)))


@pytest.mark.parametrize("opens", ["before", "after"])
@pytest.mark.parametrize("release", [lambda file: fcntl.flock(file, fcntl.LOCK_UN), os.close], ids=["unlock", "close"])
@controlled
def test_lock_is_not_seen_to_be_released_early(stage, release, opens):
    path, locked = new_directory(stage) / "old", []

    def lock():
        locked.append(os.open(path, os.O_RDONLY))
        fcntl.flock(locked[0], fcntl.LOCK_EX)

    def prepare():
        file = os.open(path, os.O_RDONLY) if opens == "before" else None

        def sees():
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(file or os.open(path, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB) is None

        return sees

    promised(not sees_during_a_stall(stage, lambda: release(locked[0]), as_exempt(prepare), lock))


@pytest.mark.parametrize("keeps", ["nothing", "descriptor", "mapping"])
def test_changes_are_late_only_while_an_outsider_has_the_file(stage, keeps):
    path, done = new_directory(stage) / "old", stage.line()

    def look():
        rename_self(b"pipewire")
        file = os.open(path, os.O_RDONLY)
        address = call(9, 0, 4096, mmap.PROT_READ, mmap.MAP_PRIVATE, file, 0)  # mmap, which keeps no descriptor
        if keeps != "mapping":
            call(11, address, 4096)  # munmap
        if keeps != "descriptor":
            os.close(file)
        done.say()
        idle()

    stage.outsider(look)
    done.hear()
    before = stage.commits()
    stage.member(lambda: (file := os.open(path, os.O_WRONLY), [os.write(file, b"x") for _ in range(20)], done.say()))
    done.hear()
    assert (stage.commits() - before >= 20) == (keeps != "nothing")


@contextlib.contextmanager
def mounted(path, *arguments):
    path.mkdir()
    run(["mount", *arguments, path])
    try:
        yield path
    finally:
        run(["umount", "--lazy", path])


@contextlib.contextmanager
def through_a_symlink(stage, directory, outside):
    (outside / "link").symlink_to(directory)
    yield outside / "link"


@contextlib.contextmanager
def through_the_parent(stage, directory, outside):
    yield outside / os.path.relpath(directory, outside)


def through_a_bind_mount(stage, directory, outside):
    return mounted(outside / "bound", "--bind", directory)


CACHED_NAMES = {
    "new name": (make_name, lambda at: os.access(at / "new", os.F_OK)),
    "missing name": (lambda at: (os.unlink(at / "old"), os.access(at / "old", os.F_OK)),
                     lambda at: not os.access(at / "old", os.F_OK)),
    "size": (overwrite, lambda at: os.stat(at / "old").st_size == NEW_SIZE),
}  # fmt: skip


@pytest.mark.parametrize("sight", CACHED_NAMES)
@pytest.mark.parametrize("route", [through_a_symlink, through_the_parent, through_a_bind_mount])
@controlled
def test_cached_name_shows_nothing_early_by_any_route(stage, route, sight, tmp_path):
    directory, (change, sees) = new_directory(stage), CACHED_NAMES[sight]
    with route(stage, directory, tmp_path) as there:
        promised(not sees_during_a_stall(stage, lambda: change(directory), lambda: lambda: sees(there)))


OVERLAY_SIGHTS = {
    "listing": (make_name, ".", lambda file: "new" in os.listdir(file)),
    "data": (overwrite, "old", LOOKS["read"]),
    "truncation": (lambda at: os.open(at / "old", os.O_WRONLY | os.O_TRUNC), "old",
                   lambda file: not os.pread(file, 3, 0)),
    "mode": (lambda at: os.chmod(at / "old", 0o600), "old", lambda file: os.fstat(file).st_mode & 0o777 == 0o600),
}  # fmt: skip


@pytest.mark.parametrize("sight", OVERLAY_SIGHTS)
@controlled
def test_open_file_of_an_overlay_shows_nothing_early(stage, sight, tmp_path):
    """The member's own wait, before a change that may leave the mount, is not what is tested."""
    upper, work, (change, name, sees) = new_directory(stage), new_directory(stage), OVERLAY_SIGHTS[sight]
    (tmp_path / "lower").mkdir()
    layers = f"lowerdir={tmp_path}/lower,upperdir={upper},workdir={work}"
    with mounted(tmp_path / "merged", "-t", "overlay", "-o", layers, "overlay") as merged:
        ready, cue, own_cue, news = (stage.line() for _ in range(4))

        def look():
            file = os.open(merged / name, os.O_RDONLY)
            assert not sees(file)
            ready.say()
            own_cue.listen()
            while not sees(file):
                time.sleep(0.001)
            news.say()

        stage.member(look)
        # A write through the overlay is answered late, so that one goes to the layer itself.
        stage.member(lambda: (ready.say(), cue.listen(), change(upper if sight == "data" else merged), ready.say()))
        ready.hear(2)
        stage.settle()
        stage.disk.stall(30)
        cue.say()
        stage.await_stalled_commit(or_else=ready.has_news)
        own_cue.say()
        promised(not news.has_news(0.15))
        stage.disk.resume()
        news.hear()


@gate_only
@pytest.mark.parametrize("link", ["cwd", "fd/777"])
@controlled
def test_cached_name_shows_nothing_early_through_proc(stage, link):
    directory = new_directory(stage)

    def enter():
        os.chdir(directory)
        os.dup2(os.open(".", os.O_RDONLY), 777)

    def sees():
        return os.access(f"/proc/{stage.changer}/{link}/new", os.F_OK)

    promised(not sees_during_a_stall(stage, lambda: make_name(directory), lambda: sees, enter))


def map_shared(file):
    return call(9, 0, 4096, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file, 0)  # mmap, with no fstat


MEMORIES = {
    "POSIX": lambda key, flags: map_shared(posix_memory(key, flags)),
    "System V": lambda key, flags: call("shmat", call("shmget", key, 4096, 0o3600 if flags else 0), 0, 0),
}


def posix_memory(key, flags):
    file = os.open(f"/dev/shm/{key}", os.O_RDWR | flags)
    if flags:
        os.ftruncate(file, 4096)
    return file


@gate_only
@pytest.mark.parametrize("kind", MEMORIES)
@controlled
def test_memory_of_members_shows_nothing_early_to_one_that_maps_it_later(stage, kind):
    key, attach, own = int(unique_name()[:7], 16), MEMORIES[kind], []

    def sees():
        return ctypes.string_at(attach(key, 0), 1) == b"\1"

    def make():
        own.append(attach(key, os.O_CREAT))

    promised(not sees_during_a_stall(stage, lambda: ctypes.memset(own[0], 1, 1), as_exempt(lambda: sees), make))


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("mechanism", ["compat"], indirect=True)
@controlled
def test_outsider_that_attaches_an_old_segment_is_noticed(stage):
    """Millions of channels come and go first, and take the segment's place in their table."""
    key, attach = int(unique_name()[:7], 16), MEMORIES["System V"]
    ready, cue, news = stage.line(), stage.line(), stage.line()

    def act():
        memory, file = attach(key, os.O_CREAT), new_file()
        ready.say()
        for _ in range(8000):
            pipes = [os.pipe() for _ in range(400)]
            os.closerange(pipes[0][0], pipes[-1][1] + 1)
        ready.say()
        cue.listen()
        os.write(file, b"x")
        ctypes.memset(memory, 1, 1)
        idle()

    def look():
        memory = attach(key, 0)
        ready.say()
        while ctypes.string_at(memory, 1) != b"\1":
            time.sleep(0.001)
        news.say()
        idle()

    stage.member(act)
    ready.hear(2, timeout_s=1500)
    stage.outsider(look)
    ready.hear()
    stage.settle()
    stage.disk.stall(30)
    cue.say()
    promised(not news.has_news(1))
    stage.disk.resume()
    news.hear()
