"""usage: abort_fuse.py PID...

Aborts the FUSE connections that these processes and their descendants serve, and no others.

The connections are found by their /dev/fuse descriptors, because xsync's gate is in no mount table. A kernel that does
not name them in fdinfo has no gate either, and there killing the server is enough.
"""

import contextlib
import ctypes
import os
import re
import select
import sys
from collections.abc import Iterator
from pathlib import Path

CONNECTIONS = Path("/sys/fs/fuse/connections")
SYS_PIDFD_GETFD = 438
CLONE_NEWNS = 0x20000
MS_PRIVATE_RECURSIVE = 0x44000

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def with_descendants(roots: list[int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            parent = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(pid))
    family = list(roots)
    for member in family:
        family.extend(children.pop(member, []))
    return family


def served_by(pid: int) -> Iterator[tuple[int, str]]:
    """Each /dev/fuse descriptor of a process, with the number of its connection."""
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/{fd}") == "/dev/fuse":
                named = re.search(r"fuse_connection:\s*(\d+)", Path(f"/proc/{pid}/fdinfo/{fd}").read_text())
                if named:
                    yield int(fd), named[1]


def abort(pid: int, fd: int, connection: str) -> None:
    # An ended connection still shows its number, which may be a stranger's by now. So open the control file first,
    # and use it only if our connection is alive after that.
    with contextlib.ExitStack() as stack:
        control = stack.enter_context(open(CONNECTIONS / connection / "abort", "wb", buffering=0))
        process = os.pidfd_open(pid)
        stack.callback(os.close, process)
        device = checked(libc.syscall(SYS_PIDFD_GETFD, process, fd, 0))
        stack.callback(os.close, device)
        poller = select.poll()
        poller.register(device, select.POLLERR)
        if not poller.poll(0):
            control.write(b"1")


def main() -> None:
    if not os.path.ismount(CONNECTIONS):
        checked(libc.unshare(CLONE_NEWNS))
        checked(libc.mount(None, b"/", None, MS_PRIVATE_RECURSIVE, None))
        checked(libc.mount(b"fusectl", bytes(CONNECTIONS), b"fusectl", 0, None))
    for pid in with_descendants([int(word) for word in sys.argv[1:]]):
        with contextlib.suppress(OSError):  # processes and connections end while we look
            for fd, connection in served_by(pid):
                with contextlib.suppress(OSError):
                    abort(pid, fd, connection)


if __name__ == "__main__":
    main()
