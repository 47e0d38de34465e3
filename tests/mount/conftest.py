import pytest

from harness import Mount, xsync
from harness.disk import Disk


@pytest.fixture(autouse=True)
def small_journals(monkeypatch):
    """These tests make many stores, and write little to any."""
    monkeypatch.setattr(Mount, "init", lambda mount: xsync("init", mount.store, "--journal", "8M"))


@pytest.fixture
def disk(tmp_path):
    """Its ext4 has no journal, which an injected error would abort for good."""
    with Disk(size_mib=512) as made:
        made.make_ext4("-O", "^has_journal")
        made.mount(tmp_path / "disk")
        yield made


@pytest.fixture
def mount_on_disk(disk, make_mount):
    def make(options="mode=tracked", faults=()):
        return make_mount(options, faults, disk.directory / "store")

    yield make
    disk.heal()
    disk.resume()
