# /// script
# requires-python = ">=3.11"
# dependencies = ["boto3", "confluent-kafka", "duckdb==2.0.1", "fastavro", "grpcio", "psutil", "pulsar-client", "tabulate"]
# ///
"""Ingests the `orders` events in other ways than `compare` does, and prints what each way costs.

Exits 1 if a table ends with the wrong rows. Run nothing else meanwhile.
"""

import argparse
import io
import itertools
import json
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

import boto3
import fastavro
import psutil
import pulsar
from engines import Gamay, Json
from report import shown
from tabulate import tabulate
from trial import Figures, Trial
from workload import PARTITIONS, Message, Workload, publish, scratch_topic, stream_of

SERVICE = Path(__file__).parent.parent / "scripts/service"
KINESIS, PULSAR = "http://127.0.0.1:14568", "pulsar://127.0.0.1:16650"
PULSAR_TOPICS = "http://127.0.0.1:18080/admin/v2/persistent/public/default"


def record(name: str, **fields: object) -> Json:
    return {"type": "record", "name": name, "fields": [{"name": field, "type": kind} for field, kind in fields.items()]}


def array(items: object) -> Json:
    return {"type": "array", "items": items}


DEVICE, LINE = record("device", os="string", build="long"), record("line", sku="string", qty="long")
AVRO_SCHEMA = record(
    "order",
    **dict.fromkeys(["order_id", "city", "status"], "string"),
    **dict.fromkeys(["customer_id", "merchant_id", "items", "updated_at"], "long"),
    **dict.fromkeys(["amount", "tip"], "double"),
    express="boolean",
    tags=array("string"),
    attrs=record("attrs", device=DEVICE, promo="string", lines=array(LINE)),
)


class Bench:
    def __init__(self, binary: str, rows: int) -> None:
        self.binary, self.workload = binary, Workload("orders", rows, rows * 2 // 5, 1)

    @contextmanager
    def node(self) -> Iterator[Gamay]:
        with tempfile.TemporaryDirectory() as scratch:
            gamay = Gamay(self.binary, Path(scratch, "gamay"))
            gamay.start()
            try:
                yield gamay
            finally:
                gamay.kill()

    def measure(self, gamay: Gamay, workload: Workload, table: Json, rows: int) -> Figures:
        """Shares of a core show who limits the rate: if it is the service, Gamay's is small."""
        broker, clocks = service_process(stream_of(table)["streamType"]), []
        if broker is None:
            raise SystemExit("the stream's service was not started by scripts/service")

        def has_arrived() -> bool:
            clocks.append([time.monotonic(), gamay.cpu(), sum(broker.cpu_times()[:2]), psutil.cpu_times().idle])
            return sum(each["records"] for each in gamay.send("GET", "/tables/orders/status")["partitions"]) >= rows

        seconds, cpu, peak = gamay.ingest(workload.schema, table, has_arrived)
        elapsed, *spent = (last - first for first, last in zip(clocks[0], clocks[-1]))
        shares = zip(["Gamay", "the service", "unused"], spent)
        before = gamay.cpu()
        gamay.commit(workload.name)
        gamay.settle()
        cpu += gamay.cpu() - before
        if gamay.query("SELECT COUNT(*) FROM orders") != [[workload.keys if "upsertConfig" in table else rows]]:
            raise SystemExit("the table has the wrong number of rows")
        before = gamay.cpu()
        time.sleep(5)
        idle = 100 * (gamay.cpu() - before) / 5
        return {
            "rows/CPU-s": rows / cpu,
            "rows/s": rows / seconds,
            **{f"while reading, % of a core: {who}": 100 * share / elapsed for who, share in shares},
            "peak heap, MB": peak / 1e6,
            "idle, % of a core": idle,
        }

    def from_kafka(
        self, messages: Iterable[Message], change: Callable[[Json], object], partitions: int = PARTITIONS
    ) -> Figures:
        with scratch_topic(partitions) as topic, self.node() as gamay:
            publish(topic, messages, 500)
            _, table = self.workload.configs(topic=topic)
            change(table)
            return self.measure(gamay, self.workload, table, self.workload.rows)

    def json(self) -> Figures:
        return self.from_kafka(self.workload.messages(), lambda _: None)

    def append(self) -> Figures:
        return self.from_kafka(self.workload.messages(), lambda table: table.pop("upsertConfig"))

    def partial(self) -> Figures:
        merges = {"mode": "PARTIAL", "partialUpsertStrategies": {"tip": "INCREMENT", "tags": "UNION"}}
        return self.from_kafka(self.workload.messages(), lambda table: table["upsertConfig"].update(merges))

    def avro(self) -> Figures:
        schema = fastavro.parse_schema(AVRO_SCHEMA)

        def encode(value: str | bytes) -> bytes:
            fastavro.schemaless_writer(encoded := io.BytesIO(), schema, json.loads(value))
            return encoded.getvalue()

        decoder = {
            "stream.kafka.decoder.class.name": "avro",
            "stream.kafka.decoder.prop.schema": json.dumps(AVRO_SCHEMA),
        }
        messages = ((partition, key, encode(value)) for partition, key, value in self.workload.messages())
        return self.from_kafka(messages, lambda table: stream_of(table).update(decoder))

    def partitions(self) -> Figures:
        return self.from_kafka(self.workload.messages(partitions=256), lambda _: None, 256)

    def from_service(self, workload: Workload, kind: str, topic: str, settings: Json) -> Figures:
        _, table = workload.configs()
        common = {"topic.name": topic, "decoder.class.name": "json", "consumer.prop.auto.offset.reset": "smallest"}
        stream_of(table).clear()
        stream_of(table).update(
            {"streamType": kind, **settings, **{f"stream.{kind}.{k}": v for k, v in common.items()}}
        )
        with self.node() as gamay:
            return self.measure(gamay, workload, table, workload.rows)

    def kinesis(self) -> Figures:
        workload, stream = Workload("orders", 20_000, 8_000, 1), f"orders-{uuid4()}"
        with service("kinesis"), ExitStack() as cleanup:
            keys = {"aws_access_key_id": "gamay", "aws_secret_access_key": "gamay"}
            client = boto3.client("kinesis", "us-east-1", endpoint_url=KINESIS, **keys)
            client.create_stream(StreamName=stream, ShardCount=PARTITIONS)
            cleanup.callback(client.delete_stream, StreamName=stream)
            client.get_waiter("stream_exists").wait(StreamName=stream, WaiterConfig={"Delay": 1})
            records = ({"PartitionKey": key, "Data": value} for _, key, value in workload.messages())
            while batch := list(itertools.islice(records, 500)):
                client.put_records(StreamName=stream, Records=batch)
            settings = {"region": "us-east-1", "endpoint": KINESIS, "accessKey": "gamay", "secretKey": "gamay"}
            return self.from_service(workload, "kinesis", stream, settings)

    def pulsar(self, partitions: int = PARTITIONS) -> Figures:
        with service("pulsar"), pulsar_topic(partitions) as topic:
            client = pulsar.Client(PULSAR, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
            lz4 = pulsar.CompressionType.LZ4
            sender = client.create_producer(
                topic, batching_enabled=True, block_if_queue_full=True, compression_type=lz4
            )
            for _, key, value in self.workload.messages():
                sender.send_async(str(value).encode(), None, partition_key=key)
            sender.flush()
            client.close()
            return self.from_service(self.workload, "pulsar", topic, {"stream.pulsar.bootstrap.servers": PULSAR})

    def pulsar_single(self) -> Figures:
        return self.pulsar(partitions=1)

    def churn(self) -> Figures:
        """50M updates to 1M keys, against a fresh load of those keys."""
        workload, figures = Workload("orders", 1_000_000, 1_000_000, 1), Figures()
        for name, laps in ("fresh", 1), ("churned", 50):
            with scratch_topic() as topic, self.node() as gamay:
                # Each lap updates the keys in another order, so that no segment is replaced whole.
                for lap in range(laps):
                    publish(topic, workload.messages(f"true ORDER BY hash(order_id, {lap})", lap * 10**8), 500)
                self.measure(gamay, workload, workload.configs(topic=topic)[1], laps * workload.rows)
                time.sleep(40)
                trial = Trial(gamay, workload, 0.5)
                trial.time_queries(gamay.query, "")
                figures[f"{name}: disk, MB"] = gamay.disk() / 1e6
                figures[f"{name}: query CPU, ms"] = trial.figures["geometric mean, CPU ms"]
        return figures


def service_process(name: str) -> psutil.Process | None:
    folder = Path(subprocess.check_output([SERVICE, "home"], text=True).strip(), "run", name)
    try:
        process = psutil.Process(int((folder / "pid").read_text()))
        return process if folder.samefile(process.cwd()) else None
    except (OSError, psutil.Error):
        return None


@contextmanager
def service(name: str) -> Iterator[None]:
    """One that ran before is left running."""
    ran_before = service_process(name) is not None
    subprocess.run([SERVICE, "up", name], check=True)
    try:
        yield
    finally:
        if not ran_before:
            subprocess.run([SERVICE, "reset", name], check=True)


@contextmanager
def pulsar_topic(partitions: int) -> Iterator[str]:
    name, headers = f"orders-{uuid4()}", {"Content-Type": "application/json"}
    url = f"{PULSAR_TOPICS}/{name}/partitions"
    urllib.request.urlopen(urllib.request.Request(url, str(partitions).encode(), headers, method="PUT"))
    try:
        yield name
    finally:
        urllib.request.urlopen(urllib.request.Request(f"{url}?force=true", method="DELETE"))


def main() -> None:
    ways = ["json", "append", "partial", "avro", "partitions", "kinesis", "pulsar", "pulsar_single", "churn"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gamay", metavar="BINARY", required=True)
    parser.add_argument("--way", choices=ways, action="append", help="default: each in turn")
    parser.add_argument("--rows", type=int, default=5_000_000, help="but for kinesis and churn")
    args = parser.parse_args()

    bench, rows = Bench(args.gamay, args.rows), []
    for way in args.way or ways:
        rows += [[way, name, shown(figure)] for name, figure in getattr(bench, way)().items()]
    print(tabulate(rows, ["way", "measure", ""], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
