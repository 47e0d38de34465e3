"""usage: sudo tools/isolate.sh -t 900 python3 bench/scale.py STORE

Mounts the store that bench-scale made, beside one of 10,000 files. Reports the time to mount it, the median cost of
calls on files that the kernel has not cached, taken turn about, and the daemon's peak memory after listing every file
and overwriting 1 GiB of the large one.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

XSYNC = Path(os.environ.get("XSYNC_BUILD", Path(__file__).resolve().parents[1] / "build")) / "bin/xsync"
FEW, MANY, SAMPLES = 10_000, 1_000_000, 2_000


def xsync(*words: str | Path) -> bytes:
    return subprocess.run([XSYNC, *words], check=True, stdout=subprocess.PIPE).stdout


def file_of(top: Path, number: int) -> Path:
    return top / ("crowded" if number % 5 == 0 else f"d{number // 1000 * 1000}") / f"file-{number}"


def append(path: Path) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(b"more")


def create_and_delete(path: Path) -> None:
    append(path.with_suffix(".new"))
    path.with_suffix(".new").unlink()


CALLS: dict[str, Callable[[Path], object]] = {
    "stat": Path.stat,
    "read": Path.read_bytes,
    "append": append,
    "create, write and delete": create_and_delete,
    "stat, now that the kernel knows the directories": Path.stat,
}


def compare(tops: dict[int, Path]) -> None:
    unused = {files: random.Random(1).sample(range(files), FEW) for files in tops}
    for name, call in CALLS.items():
        times_us: dict[int, list[float]] = {files: [] for files in tops}
        for _ in range(SAMPLES // 100):
            for files, top in tops.items():
                for path in [file_of(top, unused[files].pop()) for _ in range(100)]:
                    began = time.perf_counter()
                    call(path)
                    times_us[files].append((time.perf_counter() - began) * 1e6)
        few, many = (statistics.median(times_us[files]) for files in (FEW, MANY))
        slowest_ms = max(times_us[FEW] + times_us[MANY]) / 1000
        print(f"{name}: {few:.0f} us, {many:.0f} us, {many / few:.2f}x; slowest {slowest_ms:.0f} ms", flush=True)


def main(store: Path, work: Path) -> None:
    for number in range(FEW):
        path = file_of(work / "tree", number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 100)
    xsync("init", work / "store")
    xsync("import", work / "store", work / "tree")
    tops = {FEW: work / "few", MANY: work / "many"}
    for files, source in (FEW, work / "store"), (MANY, store):
        tops[files].mkdir()
        with open(source / "index.db", "rb") as database:  # as after a boot
            os.posix_fadvise(database.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        began = time.perf_counter()
        xsync("mount", "-o", "mode=tracked", source, tops[files])
        print(f"mount with {files} files: {time.perf_counter() - began:.2f} s", flush=True)
    compare(tops)
    began = time.perf_counter()
    subprocess.run(["find", tops[MANY], "-size", "+1G"], check=True)
    print(f"stat of every file: {time.perf_counter() - began:.0f} s", flush=True)
    with open(tops[MANY] / "large", "r+b", buffering=0) as large:
        for mebibyte in random.Random(1).choices(range(large.seek(0, os.SEEK_END) >> 20), k=1024):
            os.pwrite(large.fileno(), b"y" * (1 << 20), mebibyte << 20)
    daemon = json.loads(xsync("status", tops[MANY], "--json"))["processes"]["daemon"]
    print(*(line for line in Path(f"/proc/{daemon}/status").read_text().splitlines() if line.startswith("VmHWM")))
    for top in tops.values():
        xsync("unmount", top)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(tempfile.mkdtemp()))
