"""tools/quickstart.sh, as a newcomer runs it."""

import re

from harness import ROOT, run
from harness.mount import mount_points

QUICKSTART = ROOT / "tools/quickstart.sh"


def test_compares_and_says_how_to_remove(tmp_path):
    demo = tmp_path / "my demo"
    said = run([QUICKSTART, demo], timeout=110).stdout
    assert demo / "mount" in mount_points()
    run(["bash", "-c", said.splitlines()[-1]])
    assert not demo.exists()

    xsync_flushes = re.findall(r"commits +\d+ ms +\w+ +\d+ ms +(\d+)\n", said)
    assert len(xsync_flushes) == 2 and all(0 < int(count) < 20 for count in xsync_flushes), said


def test_leaves_a_directory_in_use_alone(tmp_path):
    (tmp_path / "precious").touch()
    done = run([QUICKSTART, tmp_path], check=False)
    assert done.returncode == 14 and "new or empty" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["precious"]
