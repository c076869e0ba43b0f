import http.client
import multiprocessing
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

from benchmarks.bench import Bench
from benchmarks.report import duration, table, verdict
from benchmarks.sections.service import memory_of
from benchmarks.traffic import LARGEST, MIX, Client
from tests.serving import serve

TITLE = "Soak"
ORDER = 32
CLIENTS, BUDGET, ALLOWANCE = 32, 1 << 30, 400 << 20
METHOD = f"""\
{CLIENTS} clients call one server with a 1 GiB budget on loopback, without pause and on the server's own cores. They mix
small requests, updates of resident tensors, JSON bodies of up to 1 MiB, binary ones of up to {LARGEST >> 20} MiB, bad
requests, and requests that they abandon while sending, waiting or reading. Sizes are random, and every result is
compared with NumPy's. Another process asks `/healthz` every 20 ms. A long wait for memory ends in a 503."""


def health_checks(address: tuple[str, int], seconds: float) -> list[float]:
    connection, times, end = http.client.HTTPConnection(*address, timeout=60), [], time.monotonic() + seconds
    while (start := time.monotonic()) < end:
        connection.request("GET", "/healthz")
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200
        times.append(time.monotonic() - start)
        time.sleep(0.02)
    return times


def memory_in_use(client: Client) -> int:
    """What is still reserved once abandoned requests have had time to end."""
    for _ in range(100):
        memory = client.json("GET", "/v1/info")["memory"]
        if (used := memory["used"] - memory["resident"]) < 1 << 20:
            break
        time.sleep(0.1)
    return used


def measure(bench: Bench) -> str:
    seconds = 30 if bench.quick else 300
    # Small whole numbers, whose sums are exact in any order.
    values = bench.rng("soak").integers(-8, 9, 2 * LARGEST // 4, np.int8).astype(np.float32)
    with (
        serve("--device", "cpu", "--threads", bench.threads, "--memory", BUDGET) as server,
        # A process of its own, or it would measure the wait for this one's GIL.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as prober,
        ThreadPoolExecutor(CLIENTS) as threads,
    ):
        prober.submit(health_checks, server.address, 0).result()
        clients = [Client(server.address, f"c{k}", values, bench.rng(f"soak {k}")) for k in range(CLIENTS)]
        health = prober.submit(health_checks, server.address, seconds)
        outcomes = sum(threads.map(lambda client: client.run(seconds), clients), Counter())
        times, left, peak = health.result(), memory_in_use(clients[0]), memory_of(server, "VmHWM")
        # From the log, which also has the requests that nobody waited for.
        statuses = Counter(re.findall(r'"status":(\d+)', server.log.read_text()))

    faults = {outcome: count for outcome, count in outcomes.items() if outcome not in (*MIX, "busy")}
    assert not faults and not statuses["500"], (faults, statuses)
    p99 = float(np.quantile(times, 0.99))
    rows = [
        [f"Requests in {seconds} s", ", ".join(f"{outcomes[kind]:,} {kind}" for kind in MIX), ""],
        ["Replies with 503", statuses["503"], ""],
        ["Replies with 500", statuses["500"], verdict("none", True)],
        ["Wrong results or statuses", len(faults), verdict("none", True)],
        ["Peak resident memory", f"{peak >> 20} MiB", verdict("budget + 400 MiB", peak <= BUDGET + ALLOWANCE)],
        ["Budget still reserved afterwards", f"{left >> 10} KiB", verdict("1 MiB", left < 1 << 20)],
        ["Health check, p99", duration(p99), verdict("100 ms", p99 < 0.1)],
        ["Health check, median and slowest", f"{duration(float(np.median(times)))}, {duration(max(times))}", ""],
    ]
    return f"{METHOD}\n\n" + table(["What", "Measured", "Limit"], rows)
