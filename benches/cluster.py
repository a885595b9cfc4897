# /// script
# requires-python = ">=3.11"
# dependencies = ["confluent-kafka", "duckdb==2.0.1", "grpcio", "psutil", "tabulate"]
# ///
"""Runs `orders` on one node and on clusters of three, and prints what distribution costs and how long a failover takes.

The topic is partitioned by key, and the deep store is a shared folder. Exits 1 on a wrong answer. Run nothing else.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from confluent_kafka import Producer
from engines import KAFKA, Engine, Gamay, Json, Rows, eventually
from tabulate import tabulate
from trial import Figures, Trial
from workload import Workload, create_topic, topic_size

ETCD = "http://127.0.0.1:12379"
PARTITIONS = 6
MOST_CPU_RATIO = 1.3
MOST_FAILOVER_SECONDS = 10
# A query that one node answers in less is mostly the cost of a request, and has no target.
SCANNING_CPU_MS = 2
# Nodes, replication, and whether the partitioning is declared.
SHAPES = {
    "1 node": (1, 1, False),
    "3 nodes": (3, 1, True),
    "3 nodes, replication 2": (3, 2, True),
    "3 nodes, by hash": (3, 1, False),
}


class Cluster(Engine):
    """Clients talk to its first node."""

    name = "cluster"

    def __init__(self, binary: str, data: Path, count: int) -> None:
        super().__init__(data)
        self.nodes = [Gamay(binary, data / f"n{number}") for number in range(count)]
        for node in self.nodes if count > 1 else []:
            node.command += ["--etcd", ETCD, "--deep-store", str(data / "store"), "--node", node.data.name]

    def start(self) -> None:
        for node in self.nodes:
            node.start()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def create(self, schema: Json, table: Json) -> None:
        self.nodes[0].create(schema, table)

    def query(self, sql: str) -> Rows:
        return self.nodes[0].query(sql)

    def cpu(self) -> float:
        return sum(node.cpu() for node in self.nodes)

    def heap(self) -> int:
        return sum(node.heap() for node in self.nodes)


def topic_by_key(workload: Workload) -> str:
    name = f"{workload.topic}-by-key"
    if topic_size(name) is None:
        create_topic(name, PARTITIONS)
        settings = {"partitioner": "murmur2", "compression.type": "lz4", "queue.buffering.max.messages": 0}
        sender = Producer({"bootstrap.servers": KAFKA, "linger.ms": 50, "enable.idempotence": True, **settings})
        for count, (_, key, value) in enumerate(workload.messages(), 1):
            sender.produce(name, value, key)
            if count % 500_000 == 0:
                sender.flush()
        sender.flush()
    return name


def fail_over(cluster: Cluster, workload: Workload) -> Figures:
    """From `kill -9` of an owner until a query gives the right count, and until every group has a running owner."""
    serving = "SELECT COUNT(*) FROM system.placement WHERE state = 'serving'"
    eventually(lambda: cluster.query(serving) == [[6]], 120)
    victim = cluster.nodes.pop()
    victim.kill()
    began = time.monotonic()
    eventually(lambda: cluster.query(f"SELECT COUNT(*) FROM {workload.name}") == [[workload.keys]], 120, 0.01)
    answered = time.monotonic() - began
    eventually(lambda: cluster.query(f"{serving} AND role = 'owner'") == [[3]], 120, 0.05)
    return {"kill -9 to the right count, s": answered, "kill -9 to a new owner, s": time.monotonic() - began}


def measure(cluster: Cluster, workload: Workload, replication: int, is_declared: bool, seconds: float) -> Figures:
    (schema, table), groups = workload.configs(topic=topic_by_key(workload)), len(cluster.nodes)
    table["segmentsConfig"] |= {"keyGroups": groups, "replication": replication}
    if is_declared:
        by_key = {workload.key[0]: {"functionName": "Murmur", "numPartitions": PARTITIONS}}
        table["tableIndexConfig"]["segmentPartitionConfig"] = {"columnPartitionMap": by_key}
    records = workload.rows * (1 if is_declared else groups)
    _, cpu, peak = cluster.ingest(
        schema, table, lambda: cluster.query("SELECT SUM(records) FROM system.partitions") == [[records]]
    )
    trial = Trial(cluster, workload, seconds)
    trial.figures |= {"ingest, CPU µs/row": 1e6 * cpu / workload.rows, "peak heap, MB": peak / 1e6}
    trial.check("after ingest")
    if replication > 1:
        return trial.figures | fail_over(cluster, workload)
    if groups > 1:
        ((most,),) = cluster.query("SELECT MAX(keys) FROM system.placement")
        trial.figures["largest share of keys, %"] = 100 * most / workload.keys
    if is_declared or groups == 1:
        trial.time_queries(cluster.query, "")
    return trial.figures


def verdict(name: str, results: dict[str, Figures]) -> str:
    one, three, replicated = (results[shape].get(name, 0) for shape in list(SHAPES)[:3])
    if name == "kill -9 to the right count, s":
        return "met" if replicated <= MOST_FAILOVER_SECONDS else "MISSED"
    if name.startswith("ingest") or (name.endswith("CPU ms") and one >= SCANNING_CPU_MS):
        return f"{three / one:.2f}x: {'met' if three <= MOST_CPU_RATIO * one else 'MISSED'}"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gamay", metavar="BINARY", required=True)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=1, help="per query, for the warm-up and for the timing")
    args = parser.parse_args()

    subprocess.run([Path(__file__).parent / "../scripts/service", "up", "etcd"], check=True)
    workload, results = Workload("orders", args.rows, int(args.rows / 2.5), 1), dict[str, Figures]()
    for shape, (nodes, replication, is_declared) in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            cluster = Cluster(args.gamay, Path(scratch), nodes)
            cluster.start()
            try:
                results[shape] = measure(cluster, workload, replication, is_declared, args.seconds)
            finally:
                cluster.kill()
    names = dict.fromkeys(name for figures in results.values() for name in figures)
    rows = [[name, *(figures.get(name) for figures in results.values()), verdict(name, results)] for name in names]
    print(tabulate(rows, ["", *results, "target"], "github", floatfmt=".2f"))
    sys.exit(any(figures["wrong answers"] for figures in results.values()))


if __name__ == "__main__":
    main()
