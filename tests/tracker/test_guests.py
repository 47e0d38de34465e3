"""The tracker on Debian's kernels, in QEMU."""

import json
import sys

import pytest

from harness import BIN, ROOT, run

GUEST = ROOT / "tools/powercut/guest.sh"
# The mechanism that probing must find on each.
KERNELS = {"6.1": "compat", "6.12": "compat", "6.12-deb13": "compat", "6.18": "compat", "newest": "gate"}


def in_guest(kernel, script, timeout, *options):
    prelude = f"export PATH={BIN}:/usr/sbin:/usr/bin; modprobe fuse; "
    return run(
        [GUEST, "-k", kernel, "-m", 3072, *options, "--", "bash", "-ec", prelude + script], timeout=timeout
    ).stdout


def on_a_guests_mount(kernel, tmp_path, script, timeout):
    """Runs the script in a mount's top directory. Returns its output, and the mount's status."""
    image = tmp_path / "disk"
    run(["mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", image, "1G"])
    set_up = "mkdir -p /disk /mnt; mount /dev/vda /disk; xsync init /disk/store >&2; xsync mount /disk/store /mnt"
    output = in_guest(kernel, f"{set_up}; (cd /mnt; {script}); xsync status /mnt --json", timeout, "-d", image)
    return output, json.loads(output[output.index("{") :])


@pytest.mark.timeout(400)
@pytest.mark.parametrize("kernel", [k if k == "6.12" else pytest.param(k, marks=pytest.mark.full) for k in KERNELS])
def test_mount_picks_its_mechanism_and_answers_a_tree_early(kernel, tmp_path):
    loop = "xsync run sh -c 'for i in $(seq 200); do echo $i > f; done; cat f'"
    output, status = on_a_guests_mount(kernel, tmp_path, loop, 380)
    assert "200" in output.split()
    assert status["tracker"] == KERNELS[kernel]
    # The clock commits too, as often as the emulator is slow.
    triggers = status["commits"]["by_trigger"]
    assert triggers["output"] + triggers["answer"] <= 10, status
    assert status["answers"]["early"] >= 200, status
    assert status["durable_txn"] == status["newest_txn"], "the output came before the commit"


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_postmark_flushes_seldom(tmp_path):
    settings = r"printf 'set number 10000\nset transactions 10000\nrun\nquit\n' > /tmp/postmark"
    output, status = on_a_guests_mount("6.12", tmp_path, f"{settings}; xsync run postmark /tmp/postmark", 1400)
    assert "Deleting files...Done" in output
    print("flushes:", status["flushes"])
    assert status["flushes"] < 200


# What each boot runs of the tracker's tests: their files, and an expression for pytest's -k.
PARTS = {
    "safe": ("channels", "test_safe or random_graph_loses"),
    "free": ("channels", "test_free or not_followed"),
    "precise": ("channels", "test_precise or bystander"),
    "controls": ("channels", "cut_channel"),
    # A bare "control" would match the mark of each test that has one. Chromium is too slow in an emulator.
    "stalls": ("outputs paths waiting compat", "not compat-control and not gate-control and not browser"),
}
RUNS = [(kernel, part) for kernel in KERNELS for part in (PARTS if kernel in ("6.1", "6.12") else ("safe", "stalls"))]


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("kernel", "part"), RUNS)
def test_channel_suite(kernel, part):
    names, chosen = PARTS[part]
    files = " ".join(f"tests/tracker/test_{name}.py" for name in names.split())
    suite = f"{sys.executable} -m pytest -q --full --color=no --timeout=1000 --durations=5 {files}"
    output = in_guest(kernel, f"cd {ROOT}; XSYNC_ISOLATED=1 {suite} -k '{KERNELS[kernel]} and ({chosen})'", 3500)
    print(output)
    assert " passed" in output.splitlines()[-1]
