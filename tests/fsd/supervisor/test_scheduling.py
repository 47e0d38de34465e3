"""Which of the daemon's threads run in real time."""

import os
import resource
from pathlib import Path

import pytest

from harness import in_child, wait_until


def mounted_after(make_mount, prepare):
    """A mount whose command has inherited what `prepare` sets, after a commit that somebody waited for."""
    mount = make_mount("mode=tracked")
    mount.unmount()
    in_child(lambda: (prepare(), mount.mount()) and None)
    assert mount.sh("echo x >file; echo written") == "written\n"
    return mount


def real_time_threads(mount):
    threads = [task for pid in mount.processes() for task in Path(f"/proc/{pid}/task").iterdir()]
    policies = {task: os.sched_getscheduler(int(task.name)) & ~os.SCHED_RESET_ON_FORK for task in threads}
    return {(task / "comm").read_text().strip() for task in threads if policies[task] != os.SCHED_OTHER}


def test_only_threads_that_programs_wait_for_are_real_time(make_mount):
    mount = mounted_after(make_mount, lambda: os.setpriority(os.PRIO_PROCESS, 0, 0))
    wait_until(lambda: real_time_threads(mount) == {"xsync:daemon", "xsync:commit"}, "the request thread to sleep")


@pytest.mark.parametrize(
    "prepare",
    [lambda: os.setpriority(os.PRIO_PROCESS, 0, 5), lambda: resource.setrlimit(resource.RLIMIT_RTTIME, (1000, 1000))],
    ids=["niceness", "limit on real time"],
)
def test_administrators_choice_stands(make_mount, prepare):
    assert not real_time_threads(mounted_after(make_mount, prepare))
