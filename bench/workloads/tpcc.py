"""TPC-C on MariaDB or MySQL, driven by go-tpc."""

import contextlib
import re
import shutil
import subprocess
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from clients import HOST, await_port, free_port
from systems import BUILD, ROOT, BenchError, Place, Words, output_of, running
from workload import DOWNLOADS, Figures, Settings, Target, Workload

DRIVER = DOWNLOADS / "go-tpc"
CLIENT_COUNTS = (1, 2, 4, 8, 20, 32)
_TABLES = "warehouse, district, customer, history, orders, new_order, order_line, stock, item"

# The four conditions that TPC-C requires to be shown, each as the rows that break it. go-tpc's own check takes minutes.
_CONSISTENCY = {
    1: "warehouse WHERE w_ytd <> (SELECT SUM(d_ytd) FROM district WHERE d_w_id = w_id)",
    2: """district
        WHERE d_next_o_id - 1 <> (SELECT MAX(o_id) FROM orders WHERE o_w_id = d_w_id AND o_d_id = d_id)
        OR d_next_o_id - 1 <> (SELECT MAX(no_o_id) FROM new_order WHERE no_w_id = d_w_id AND no_d_id = d_id)""",
    3: """(SELECT 1 FROM new_order GROUP BY no_w_id, no_d_id
        HAVING MAX(no_o_id) - MIN(no_o_id) + 1 <> COUNT(*)) AS gaps""",
    4: """district
        WHERE (SELECT SUM(o_ol_cnt) FROM orders WHERE o_w_id = d_w_id AND o_d_id = d_id)
        <> (SELECT COUNT(*) FROM order_line WHERE ol_w_id = d_w_id AND ol_d_id = d_id)""",
}


def _fetch_driver() -> None:
    if DRIVER.exists():
        return
    if not shutil.which("go"):
        subprocess.run([ROOT / "tools/packages.sh", "bench-go"], check=True)
    output_of(["env", f"GOBIN={DOWNLOADS}", "go", "install", "github.com/pingcap/go-tpc/cmd/go-tpc@v1.0.7"])


def _is_mariadb(settings: Settings) -> bool:
    return "MariaDB" in output_of([settings.mysqld, "--version"])


@contextlib.contextmanager
def _server(settings: Settings, home: Path, launch: Callable[..., Words]) -> Iterator[int]:
    """Serves home/data on the port that it yields, with the default durable settings."""
    port = free_port()
    options = [
        *("--no-defaults", "--user=root", f"--bind-address={HOST}", f"--port={port}", "--skip-log-bin"),
        *(f"--datadir={home}/data", f"--socket={settings.shared}/socket", "--innodb-buffer-pool-size=1G"),
        # The defaults of these would differ from one file system to the next, or write to another.
        *(f"--tmpdir={home}", f"--log-error={home}/error.log", "--loose-innodb-log-file-buffering=ON"),
        "--innodb-use-native-aio=OFF",
        *(f"--{option}" for option in settings.database_options),
    ]
    with running(launch(settings.mysqld, *options), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            await_port(port, server)
        except BenchError as error:
            raise BenchError(f"the database did not start:\n{output_of(['tail', home / 'error.log'])}") from error
        yield port


def _sql(port: int, statement: str) -> str:
    return output_of(["mariadb", "--no-defaults", "-h", HOST, "-P", str(port), "-u", "root", "-NBe", statement])


def _driver(settings: Settings, port: int, *words: str) -> list[str | Path]:
    return [DRIVER, "tpcc", "-H", HOST, "-P", str(port), "-D", "tpcc", f"--warehouses={settings.warehouses}", *words]


def _loaded_database(settings: Settings) -> Path:
    """Loads once for each server and size, and keeps the result. Each run starts from a copy."""
    recipe = repr((output_of([settings.mysqld, "--version"]), settings.warehouses, settings.database_options))
    home = BUILD / f"tpcc-{zlib.crc32(recipe.encode()):08x}"
    if (home / "loaded").exists():
        return home / "data"
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    common = ["--no-defaults", "--user=root", f"--datadir={home}/data"]
    if _is_mariadb(settings):
        base = f"--basedir={settings.mysqld.resolve().parents[1]}"
        output_of(["mariadb-install-db", *common, base, "--auth-root-authentication-method=normal", "--skip-test-db"])
    else:
        output_of([settings.mysqld, *common, "--initialize-insecure"])
    with _server(settings, home, lambda *words: ["eatmydata", *words]) as port:
        output_of(_driver(settings, port, "prepare", "--threads=2", "--no-check"))
        # With the statistics of empty tables the server would scan where it should look up.
        _sql(port, f"USE tpcc; ANALYZE TABLE {_TABLES}; SHUTDOWN")
        output_of(["timeout", "300", "sh", "-c", 'while ls "$0"/data/*.pid; do sleep 0.1; done', home])
    (home / "loaded").touch()
    return home / "data"


def _record_settings(settings: Settings, port: int, home: Path) -> None:
    """Keeps every server variable for the results, and insists that each system has the same."""
    incidental = re.compile(r"port|report_port|timestamp|pseudo_thread_id|rand_seed\d|server_uuid")
    lines = _sql(port, "SHOW GLOBAL VARIABLES").replace(str(home), "DIR").replace(str(settings.shared), "TMP")
    pairs = (line.partition("\t") for line in lines.splitlines())
    found = {name: value for name, _, value in pairs if not incidental.fullmatch(name)}
    first = settings.recorded.setdefault("database", found)
    if differing := sorted(name for name in found if found[name] != first.get(name)):
        raise BenchError(f"the database's settings differ between systems: {', '.join(differing)}")


def _tpcc(place: Place, settings: Settings) -> Figures:
    output_of(place.inside("cp", "-r", _loaded_database(settings), "data"))
    place.shell("sync -f .")
    figures = {}
    with _server(settings, place.directory, place.inside) as port:

        def transact(clients: int, seconds: int) -> str:
            words = _driver(settings, port, "run", f"--threads={clients}", f"--time={seconds}s", "--interval=1h")
            return output_of(place.inside(*words) if place.system.local_client else words)

        _record_settings(settings, port, place.directory)
        _sql(port, f"USE tpcc; CHECKSUM TABLE {_TABLES}")  # fills the buffer pool
        transact(4, 1)
        for clients in (1, 20) if settings.quick else CLIENT_COUNTS:
            report = transact(clients, settings.size(4, 2))
            rate = re.search(r"tpmC: ([\d.]+)", report)
            waits = re.search(r"\[Summary\] NEW_ORDER - .* 50th\(ms\): ([\d.]+).* 99th\(ms\): ([\d.]+)", report)
            if not rate or not waits:
                raise BenchError(f"go-tpc gave no result:\n{report[-2000:]}")
            figures[f"{clients} at once, tpmC"] = float(rate[1])
            figures[f"{clients} at once, median ms"] = float(waits[1])
            figures[f"{clients} at once, p99 ms"] = float(waits[2])
        for condition, breaches in _CONSISTENCY.items():
            if (count := int(_sql(port, f"USE tpcc; SELECT COUNT(*) FROM {breaches}"))) != 0:
                raise BenchError(f"{count} rows break TPC-C's consistency condition {condition}")
    return figures


TPCC = Workload(
    name="tpcc",
    title="TPC-C on MariaDB",
    method="go-tpc with no think time, on 2 warehouses, for 4 s at each number of clients after a warm-up; then "
    "consistency conditions 1 to 4 are checked. Waits are those of New-Order. The server has its default durable "
    "settings, no binary log, a buffer pool of 1 GiB, `innodb_log_file_buffering=ON` and `innodb_use_native_aio=OFF`. "
    "The client is a member in the `xsync` column and outside in the last. These are not audited TPC results.",
    measure=_tpcc,
    systems=["ext4", "ceiling", "xsync", "xsync-outside"],
    targets=[
        Target("1 at once, tpmC", "xsync", ">=", 3.5, "ext4"),
        *(Target(f"{clients} at once, tpmC", "xsync", ">=", 0.85, "ceiling") for clients in CLIENT_COUNTS),
        *(Target(f"{clients} at once, tpmC", "xsync-outside", ">=", 0.95, "ext4") for clients in CLIENT_COUNTS),
    ],
    charted=["1 at once, tpmC", "20 at once, tpmC"],
    packages=["bench-tpcc"],
    fetch=_fetch_driver,
)
