import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import BIN, run


@pytest.fixture(scope="module")
def installed():
    """xsync installed, and an /etc that may be changed: both as overlays that only this mount namespace sees."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        stage, upper, work = (Path(scratch, name) for name in ("stage", "upper", "work"))
        run(["cmake", "--install", BIN.parent, "--prefix", "/usr"], env={**os.environ, "DESTDIR": str(stage)})
        shutil.move(stage / "sbin", stage / "usr/sbin")
        upper.mkdir()
        work.mkdir()
        run(["mount", "-t", "overlay", "-o", f"lowerdir={stage}/usr:/usr", "xsync-test", "/usr"])
        run(["mount", "-t", "overlay", "-o", f"lowerdir=/etc,upperdir={upper},workdir={work}", "xsync-test", "/etc"])
        yield stage
        run(["umount", "--lazy", "/usr", "/etc"])
