"""What the clients do: TPC-C, pgbench's simple update, one contended row, and Redis's SET."""

import abc
import csv
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from clients import HOST
from databases.servers import PostgreSql, Server
from systems import BenchError, output_of
from workload import DOWNLOADS, install, percentile

PERCENTILES = (50, 95, 99)

# Runs a client's command, on the file system or outside, and returns its output.
Run = Callable[..., str]


@dataclass
class Measurement:
    rate: float  # in the load's unit
    transactions: int  # of every kind
    latency_ms: list[float]  # at each of PERCENTILES
    timeline: list[float]  # the rate in each second


class Load(abc.ABC):
    unit = "transactions/s"
    scale_name = ""  # what the scale is called, if the load has one

    def __init__(self, server: Server, scale: int) -> None:
        self.server, self.scale = server, scale

    @abc.abstractmethod
    def fill(self, port: int) -> None: ...

    @abc.abstractmethod
    def measure(self, run: Run, port: int, clients: int, seconds: int) -> Measurement: ...

    def warm(self, port: int) -> None:  # noqa: B027 - a small database needs none
        """Reads the database into the server's cache."""

    @abc.abstractmethod
    def verify(self, port: int) -> None:
        """Raises unless the database is consistent."""

    def _expect_none(self, port: int, rows: str, what: str) -> None:
        if (count := int(self.server.ask(port, f"SELECT COUNT(*) FROM {rows};"))) != 0:
            raise BenchError(f"{count} rows break {what}")


class Tpcc(Load):
    unit = "tpmC"
    scale_name = "number of warehouses"
    _VERSION = "v1.0.9"  # it has PostgreSQL, and Debian 12's Go builds it
    DRIVER = DOWNLOADS / f"go-tpc-{_VERSION}/go-tpc"
    _LONGEST_START_S = 8
    _TABLES = "warehouse district customer history orders new_order order_line stock item".split()
    # The four conditions that TPC-C requires to be shown, each as the rows that break it. go-tpc's check takes minutes.
    _CONSISTENCY = (
        "{0}warehouse WHERE w_ytd <> (SELECT SUM(d_ytd) FROM {0}district WHERE d_w_id = w_id)",
        """{0}district
        WHERE d_next_o_id - 1 <> (SELECT MAX(o_id) FROM {0}orders WHERE o_w_id = d_w_id AND o_d_id = d_id)
        OR d_next_o_id - 1 <> (SELECT MAX(no_o_id) FROM {0}new_order WHERE no_w_id = d_w_id AND no_d_id = d_id)""",
        """(SELECT 1 FROM {0}new_order GROUP BY no_w_id, no_d_id
        HAVING MAX(no_o_id) - MIN(no_o_id) + 1 <> COUNT(*)) AS gaps""",
        """{0}district
        WHERE (SELECT SUM(o_ol_cnt) FROM {0}orders WHERE o_w_id = d_w_id AND o_d_id = d_id)
        <> (SELECT COUNT(*) FROM {0}order_line WHERE ol_w_id = d_w_id AND ol_d_id = d_id)""",
    )

    @classmethod
    def fetch(cls) -> None:
        if cls.DRIVER.exists():
            return
        if not shutil.which("go"):
            install("bench-go")
        package = f"github.com/pingcap/go-tpc/cmd/go-tpc@{cls._VERSION}"
        output_of(["env", f"GOBIN={cls.DRIVER.parent}", "go", "install", package])

    @property
    def _schema(self) -> str:
        return "public." if isinstance(self.server, PostgreSql) else "bench."

    def _driver(self, port: int, *words: str) -> list[str]:
        database = ["-D", "bench"]
        if isinstance(self.server, PostgreSql):
            database = ["-d", "postgres", "-D", "postgres", "--conn-params", "sslmode=disable"]
        return [str(self.DRIVER), "tpcc", "-H", HOST, "-P", str(port), *database, f"--warehouses={self.scale}", *words]

    def fill(self, port: int) -> None:
        output_of(self._driver(port, "prepare", "--threads=2", "--no-check"), timeout_s=900 * self.scale)
        # With the statistics of empty tables the server would scan where it should look up.
        tables = ", ".join(self._schema + table for table in self._TABLES)
        self.server.ask(port, f"ANALYZE {'' if isinstance(self.server, PostgreSql) else 'TABLE'} {tables};")

    def warm(self, port: int) -> None:
        scan = "SELECT COUNT(t.*) FROM {} t;" if isinstance(self.server, PostgreSql) else "CHECKSUM TABLE {};"
        self.server.ask(port, "".join(scan.format(self._schema + table) for table in self._TABLES))

    def measure(self, run: Run, port: int, clients: int, seconds: int) -> Measurement:
        try:
            report = run(*self._driver(port, "run", f"--threads={clients}", f"--time={seconds}s", "--interval=1s"))
        except BenchError as error:
            # go-tpc panics if the time is up before every client has prepared its statements.
            if "context deadline exceeded" not in str(error) or seconds > self._LONGEST_START_S:
                raise
            return self.measure(run, port, clients, 2 * seconds)
        rate = re.search(r"tpmC: ([\d.]+)", report)
        summary = re.search(r"\[Summary\] NEW_ORDER - .*", report)
        has_failed = "execute run failed" in report  # a client that fails just stops
        if not summary and not has_failed and seconds <= self._LONGEST_START_S:
            return self.measure(run, port, clients, 2 * seconds)  # the server was writing its pages out all the while
        if not rate or not summary or has_failed:
            raise BenchError(f"go-tpc failed:\n{report[-2000:]}")
        waits_ms = dict(re.findall(r" (\d+)th\(ms\): ([\d.]+)", summary[0]))
        counts = re.findall(r"\[Summary\] [A-Z_]+(?<!_ERR) - .* Count: (\d+)", report)
        # go-tpc prints nothing for a second without a transaction, but counts that second in the next.
        timeline: list[float] = []
        for span_s, count in re.findall(r"\[Current\] NEW_ORDER - Takes\(s\): ([\d.]+), Count: (\d+)", report):
            span = max(1, round(float(span_s)))
            timeline += [60 * int(count) / span] * span
        latency_ms = [float(waits_ms[str(each)]) for each in PERCENTILES]
        return Measurement(float(rate[1]), sum(map(int, counts)), latency_ms, timeline)

    def verify(self, port: int) -> None:
        for number, breaches in enumerate(self._CONSISTENCY, 1):
            self._expect_none(port, breaches.format(self._schema), f"TPC-C's consistency condition {number}")


class SimpleUpdate(Load):
    """pgbench -N: five round trips a transaction, on rows that clients seldom share."""

    scale_name = "scale factor"

    def _pgbench(self, port: int, *words: str) -> list[str]:
        assert isinstance(self.server, PostgreSql)
        return [str(self.server.program.with_name("pgbench")), *words, self.server.connection(port)]

    def _script(self) -> str:
        return "--builtin=simple-update"

    def fill(self, port: int) -> None:
        output_of(self._pgbench(port, "--initialize", f"--scale={self.scale}"))

    def warm(self, port: int) -> None:
        self.server.ask(port, "SELECT SUM(abalance) FROM pgbench_accounts;")

    def measure(self, run: Run, port: int, clients: int, seconds: int) -> Measurement:
        # Its log of each transaction goes to a pipe whose reader speaks only at the end, so that it forces no commit.
        log = self.server.shared / "pgbench"
        script = 'ln -sf /dev/stdout "$0.$BASHPID"; exec "$@"'
        words = self._pgbench(port, "-n", self._script(), f"-c{clients}", f"-T{seconds}", "-l", f"--log-prefix={log}")
        report = run("bash", "-o", "pipefail", "-c", f"({script}) | tail -c 1G", log, *words)
        rate = re.search(r"tps = ([\d.]+)", report)
        rows = re.findall(r"^\d+ \d+ (\d+) 0 (\d+) (\d+)$", report, re.MULTILINE)
        if not rate or not rows:
            raise BenchError(f"pgbench gave no result:\n{report[-2000:]}")
        ends_s = [int(second) + int(microsecond) / 1e6 for _, second, microsecond in rows]
        timeline = [0.0] * seconds
        for end_s in ends_s:
            timeline[min(int(end_s - ends_s[0]), seconds - 1)] += 1
        waits_ms = [int(row[0]) / 1000 for row in rows]
        return Measurement(float(rate[1]), len(rows), [percentile(waits_ms, each) for each in PERCENTILES], timeline)

    def verify(self, port: int) -> None:
        sums = "(SELECT SUM(abalance) FROM pgbench_accounts) <> (SELECT SUM(delta) FROM pgbench_history)"
        self._expect_none(port, f"(SELECT 1 WHERE {sums}) AS wrong", "the balance of pgbench's accounts")


class HotRow(SimpleUpdate):
    """Every client updates the same row, with one round trip a transaction."""

    scale_name = ""
    updates = 0

    def _script(self) -> str:
        (script := self.server.shared / "hot_row.sql").write_text("UPDATE hot SET n = n + 1;\n")
        return f"--file={script}"

    def fill(self, port: int) -> None:
        self.server.ask(port, "CREATE TABLE hot AS SELECT 0 AS n;")

    def warm(self, port: int) -> None:
        self.updates = 0

    def measure(self, run: Run, port: int, clients: int, seconds: int) -> Measurement:
        measurement = super().measure(run, port, clients, seconds)
        self.updates += measurement.transactions
        return measurement

    def verify(self, port: int) -> None:
        self._expect_none(port, f"hot WHERE n < {self.updates}", "the count of acknowledged updates")


class RedisSet(Load):
    unit = "requests/s"
    _KEYS = 100_000
    _SHORTEST_BATCH_S = 0.02  # redis-benchmark counts whole milliseconds, and calls the rate of none infinite

    def fill(self, port: int) -> None:
        self.server.ask(port, "SET filled 1")

    def measure(self, run: Run, port: int, clients: int, seconds: int) -> Measurement:
        """redis-benchmark counts requests and not time, so it runs in batches of about a second."""
        rows: list[dict[str, str]] = []
        timeline: list[float] = []
        requests, total, elapsed_s = 20 * clients, 0, 0.0
        while elapsed_s < seconds:
            size = ["-c", str(clients), "-n", str(requests), "-r", str(self._KEYS), "-d", "100"]
            report = run("redis-benchmark", "-h", HOST, "-p", str(port), *size, "-t", "set", "--csv")
            row = next(csv.DictReader(report.splitlines()))
            rate = float(row["rps"])
            if requests < rate * self._SHORTEST_BATCH_S:
                requests *= 10
                continue
            rows.append(row)
            total, elapsed_s = total + requests, elapsed_s + requests / rate
            timeline += [rate] * (min(int(elapsed_s), seconds) - len(timeline))
            requests = max(int(rate), clients)
        latency_ms = [percentile([float(row[f"p{each}_latency_ms"]) for row in rows], 50) for each in PERCENTILES]
        return Measurement(total / elapsed_s, total, latency_ms, timeline)

    def verify(self, port: int) -> None:
        if "aof_last_write_status:ok" not in self.server.ask(port, "INFO persistence"):
            raise BenchError("Redis could not write its append-only file")
