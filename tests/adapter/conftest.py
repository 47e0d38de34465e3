import pytest


@pytest.fixture
def mount_on_disk(disk, make_mount):
    """Makes a mount whose store is on `disk`, which the test may stall, fail or cut."""

    def make(options, faults=()):
        return make_mount(options, faults, store=disk.directory / "store")

    yield make
    disk.heal()
    disk.resume()
