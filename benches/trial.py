"""What is measured of one engine on one workload."""

import itertools
import json
import math
import multiprocessing
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from engines import Client, Engine, Gamay, Http, Refused, eventually
from workload import Message, Workload, producer, publish, scratch_topic, stream_of

Figures = dict[str, float]
CLIENTS = 64
BACKGROUND_ROWS_PER_SECOND = 100_000
LATER = 10**9


def same(got: Any, expected: Any) -> bool:
    """Equality of nested values, exact but for floating point."""
    if isinstance(got, list | tuple) and isinstance(expected, list | tuple):
        return len(got) == len(expected) and all(same(a, b) for a, b in zip(got, expected))
    if {type(got), type(expected)} in ({float}, {float, int}):
        return math.isclose(got, expected, rel_tol=1e-9)
    return bool(got == expected)


def p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def send_steadily(topic: str, messages: list[Message], started: Any) -> None:
    sender, step = producer(5), BACKGROUND_ROWS_PER_SECOND // 100
    started.set()
    began = time.monotonic()
    for first in range(0, len(messages), step):
        time.sleep(max(0, began + first / BACKGROUND_ROWS_PER_SECOND - time.monotonic()))
        for partition, key, value in messages[first : first + step]:
            sender.produce(topic, value, key, partition)
    sender.flush()


class Trial:
    def __init__(self, engine: Engine, workload: Workload, seconds: float) -> None:
        self.engine, self.workload, self.seconds = engine, workload, seconds
        self.figures: Figures = {"wrong answers": 0}
        self.runs = itertools.count()

    def run(self) -> Figures:
        engine, workload = self.engine, self.workload
        engine.start()
        try:
            self.say("ingesting")
            seconds, cpu, peak = engine.ingest(*workload.configs(), workload.arrival(engine))
            self.figures |= {"ingest, rows/s": workload.rows / seconds, "peak heap in ingest, MB": peak / 1e6}
            self.check("after ingest")
            self.time_queries(engine.query, "")
            if isinstance(engine, Gamay):
                self.time_queries(engine.grpc_client(), " by gRPC")
                self.many_clients(engine)
            self.figures["ingest, rows/CPU-s"] = workload.rows / (cpu + self.seal())
            self.check("sealed")
            self.restart()
            self.check("after kill -9")
            if isinstance(engine, Gamay):
                self.live(engine)
                self.queries_under_ingest(engine)
        finally:
            engine.kill()
        return self.figures

    def say(self, text: str) -> None:
        print(f"{self.engine.name}: {text}", file=sys.stderr)

    def wait_for(self, sql: str, count: int, pause: float) -> None:
        eventually(lambda: self.engine.query(sql) == [[count]], 600, pause)

    def check(self, stage: str) -> None:
        workload = self.workload
        for query, run in itertools.product(workload.queries, itertools.islice(self.runs, 3)):
            sql, expected = (
                workload.sql(query, self.engine.dialect, run),
                workload.ask(workload.sql(query, "duckdb", run)),
            )
            try:
                got: object = self.engine.query(sql)
            except Refused as error:
                got = error
            if not same(got, expected):
                self.figures["wrong answers"] += 1
                self.say(f"WRONG {stage}: {sql}\n  got      {got!s:.300}\n  expected {expected!s:.300}")

    def latencies(self, client: Client, queries: list[str], seconds: float, first_run: int = 0) -> list[float]:
        """In milliseconds, of one query after another, each with other values."""
        deadline, times = time.monotonic() + seconds, list[float]()
        while time.monotonic() < deadline or len(times) < 5:
            run = first_run + len(times)
            sql = self.workload.sql(queries[run % len(queries)], self.engine.dialect, run)
            began = time.perf_counter()
            client(sql)
            times.append(1000 * (time.perf_counter() - began))
        return times

    def time_queries(self, client: Client, way: str) -> None:
        """One client. The first pass warms caches, and the second overwrites its figures."""
        self.say(f"timing queries{way}")
        for _, query in itertools.product(range(2), self.workload.queries):
            cpu = self.engine.cpu()
            times = self.latencies(client, [query], self.seconds)
            self.figures[f"{query}{way}, CPU ms"] = 1000 * (self.engine.cpu() - cpu) / len(times)
            self.figures[f"{query}{way}, median ms"] = statistics.median(times)
        for unit in "CPU ms", "median ms":
            each = [self.figures[f"{query}{way}, {unit}"] for query in self.workload.queries]
            self.figures[f"geometric mean{way}, {unit}"] = statistics.geometric_mean(each)

    def many_clients(self, gamay: Gamay) -> None:
        seconds = 5 * self.seconds

        def client(number: int) -> list[float]:
            return self.latencies(Http(gamay.addresses["http"]).query, list(self.workload.queries), seconds, number)

        began = time.monotonic()
        with ThreadPoolExecutor(CLIENTS) as clients:
            times = list(itertools.chain.from_iterable(clients.map(client, range(CLIENTS))))
        self.figures[f"{CLIENTS} clients, queries/s"] = len(times) / (time.monotonic() - began)
        self.figures[f"{CLIENTS} clients, median ms"] = statistics.median(times)
        self.figures[f"{CLIENTS} clients, p99 ms"] = p99(times)

    def seal(self) -> float:
        """Commits the rest, lets clean-up's grace period pass, and gives the CPU seconds that all of it took."""
        cpu = self.engine.cpu()
        self.engine.commit(self.workload.name)
        self.engine.settle()
        time.sleep(45 if self.workload.rows >= 5_000_000 else 0)
        self.figures["disk with deep store, MB"] = self.engine.disk() / 1e6
        return self.engine.cpu() - cpu

    def restart(self) -> None:
        self.engine.kill()
        began = time.monotonic()
        self.engine.start()
        count = f"SELECT COUNT(*) FROM {self.workload.name}"
        self.wait_for(count, self.workload.keys, 0.05)
        self.figures["restart to right count, s"] = time.monotonic() - began
        self.engine.settle()
        self.figures["heap after restart, MB"] = self.engine.heap() / 1e6
        if isinstance(self.engine, Gamay):
            status = self.engine.send("GET", f"/tables/{self.workload.name}/status")
            self.figures["key map, bytes/key"] = status["memoryBytes"] / status["keys"]

    def live(self, gamay: Gamay) -> None:
        """A second table follows a topic as it is written."""
        with scratch_topic() as topic:
            schema, table = self.workload.configs("live", topic)
            stream_of(table)["realtime.segment.flush.threshold.segment.rows"] = "10000"
            gamay.create(schema, table)
            self.freshness(topic)
            self.steadiness(topic)
            gamay.send("DELETE", "/tables/live")

    def freshness(self, topic: str) -> None:
        """From sending a new key to reading it back."""
        workload, sender, delays = self.workload, producer(0), []
        firsts = f"SELECT min({workload.version}) FROM log WHERE rowid < 20000 GROUP BY {', '.join(workload.key)}"
        for partition, key, value in itertools.islice(workload.messages(f"{workload.version} IN ({firsts})"), 400):
            sql = f"SELECT COUNT(*) FROM live WHERE {workload.is_key(json.loads(value))}"
            time.sleep(0.01)
            began = time.perf_counter()
            sender.produce(topic, value, key, partition)
            self.wait_for(sql, 1, 0)
            delays.append(1000 * (time.perf_counter() - began))
        sender.flush()
        self.figures |= {
            "freshness, median ms": statistics.median(delays[100:]),
            "freshness, p99 ms": p99(delays[100:]),
        }

    def steadiness(self, topic: str) -> None:
        """COUNT(*) while a fixed set of keys is updated flat out, across seals."""
        workload, counts = self.workload, list[int]()
        first, *rest = [list(workload.messages("rowid < 20000", lap * LATER)) for lap in range(1, 26)]
        keys, ((oldest,),) = len({key for _, key, _ in first}), workload.ask(f"SELECT min({workload.version}) FROM log")
        publish(topic, first)
        self.wait_for("SELECT COUNT(*) FROM live", keys, 0.1)
        sending = threading.Thread(target=publish, args=(topic, itertools.chain(*rest), 20))
        sending.start()

        def all_updated() -> bool:
            counts.extend(self.engine.query("SELECT COUNT(*) FROM live")[0][0] for _ in range(20))
            updated = f"SELECT COUNT(*) FROM live WHERE {workload.version} >= {oldest + 25 * LATER}"
            return self.engine.query(updated) == [[keys]]

        eventually(all_updated, 600, 0)
        sending.join()
        self.figures["wrong counts under updates, %"] = 100 * sum(count != keys for count in counts) / len(counts)

    def queries_under_ingest(self, gamay: Gamay) -> None:
        """All the queries in turn, first on an idle table, then while a second topic brings it updates."""
        workload, seconds = self.workload, 8 * self.seconds
        updates = list(workload.messages(f"rowid < {int((seconds + 1) * BACKGROUND_ROWS_PER_SECOND)}", LATER))
        with scratch_topic() as topic:
            _, table = workload.configs()
            streams = table["ingestionConfig"]["streamIngestionConfig"]["streamConfigMaps"]
            streams.append(streams[0] | {"stream.kafka.topic.name": topic})
            gamay.send("PUT", f"/tables/{workload.name}", table)
            gamay.settle()
            self.latencies(gamay.query, list(self.workload.queries), self.seconds)
            self.figures["mixed queries when idle, p99 ms"] = p99(
                self.latencies(gamay.query, list(self.workload.queries), seconds)
            )
            context = multiprocessing.get_context("spawn")
            started = context.Event()
            sender = context.Process(target=send_steadily, args=(topic, updates, started))
            sender.start()
            started.wait()
            seconds = min(seconds, len(updates) / BACKGROUND_ROWS_PER_SECOND)
            self.figures["mixed queries under ingest, p99 ms"] = p99(
                self.latencies(gamay.query, list(self.workload.queries), seconds)
            )
            sender.join()
            gamay.send("DELETE", f"/tables/{workload.name}")
