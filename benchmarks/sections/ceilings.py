from benchmarks import limits
from benchmarks.bench import Bench
from benchmarks.report import table

TITLE = "What the hardware can do"
ORDER = 10
METHOD = """\
Each figure is the best run of a vector loop that does nothing else. Bandwidth counts the bytes that the loop reads and
writes. Writing alone is the faster of ordinary stores and those that go past the caches; the rest use ordinary ones."""
LOOPS = {"Read": limits.read, "Read two, write one": limits.read_two_write_one}


def measure(bench: Bench) -> str:
    counts = sorted({1, bench.threads})
    rows = [
        [f"{name}, over {mib} MiB", *(f"{limits.bandwidth(bench, loop, mib << 20, n) / 1e9:.0f} GB/s" for n in counts)]
        for name, loop in LOOPS.items()
        for mib in (1, 16, 1024)
    ]
    written = (max(limits.bandwidth(bench, loop, 1 << 30, n) for loop in limits.WRITERS) for n in counts)
    rows.append(["Write, over 1024 MiB", *(f"{speed / 1e9:.0f} GB/s" for speed in written)])
    rows.append(["float32 multiply-add", *(f"{limits.peak_flops(bench, n) / 1e9:.0f} GFLOP/s" for n in counts)])
    return f"{METHOD}\n\n" + table(["Loop", *(f"{n} thread{'s' * (n > 1)}" for n in counts)], rows)
