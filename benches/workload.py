"""A workload folder as a Kafka topic, a table config, and queries with their right answers from DuckDB."""

import hashlib
import json
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from uuid import uuid4

import duckdb
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from engines import KAFKA, Engine, Json, Rows, eventually

PARTITIONS = 4
FOLDER = Path(__file__).parent / "workloads"
CACHE = Path.home() / ".cache/gamay-workloads"
# Partition, key and value.
Message = tuple[int, str, str | bytes]


def topic_size(name: str) -> int | None:
    consumer = Consumer({"bootstrap.servers": KAFKA, "group.id": "size"})
    try:
        topic = consumer.list_topics(timeout=10).topics.get(name)
        ends = (
            (consumer.get_watermark_offsets(TopicPartition(name, p), 10)[1] for p in topic.partitions)
            if topic
            else None
        )
        return None if ends is None else sum(ends)
    except KafkaException:
        return None
    finally:
        consumer.close()


def create_topic(name: str, partitions: int = PARTITIONS) -> None:
    admin = AdminClient({"bootstrap.servers": KAFKA})
    admin.create_topics([NewTopic(name, partitions)])[name].result()
    eventually(lambda: topic_size(name) == 0, 60)


@contextmanager
def scratch_topic(partitions: int = PARTITIONS) -> Iterator[str]:
    name, admin = f"scratch-{uuid4()}", AdminClient({"bootstrap.servers": KAFKA})
    create_topic(name, partitions)
    try:
        yield name
    finally:
        admin.delete_topics([name])[name].result()


def producer(linger_ms: int) -> Producer:
    settings = {"compression.type": "lz4", "enable.idempotence": True, "queue.buffering.max.messages": 0}
    return Producer({"bootstrap.servers": KAFKA, "linger.ms": linger_ms, "log_level": 3, **settings})


def publish(topic: str, messages: Iterable[Message], linger_ms: int = 50) -> None:
    sender = producer(linger_ms)
    for count, (partition, key, value) in enumerate(messages, 1):
        sender.produce(topic, value, key, partition)
        if count % 500_000 == 0:
            sender.flush()
    sender.flush()


def stream_of(table: Json) -> Json:
    stream: Json = table["ingestionConfig"]["streamIngestionConfig"]["streamConfigMaps"][0]
    return stream


class Workload:
    """Upserts whose versions never tie."""

    def __init__(self, name: str, rows: int, keys: int, seed: int) -> None:
        folder, self.name, self.rows = FOLDER / name, name, rows
        self.schema: Json = json.loads((folder / "schema.json").read_text())
        self.table: Json = json.loads((folder / "table.json").read_text())
        self.queries = tomllib.loads((folder / "queries.toml").read_text())
        self.key: list[str] = self.schema["primaryKeyColumns"]
        (self.version,) = self.table["upsertConfig"]["comparisonColumns"]
        events = Template((folder / "events.sql").read_text()).substitute(rows=rows, keys=keys, seed=seed)
        self.topic = f"{name}-{hashlib.sha256(events.encode()).hexdigest()[:8]}"
        CACHE.mkdir(parents=True, exist_ok=True)
        self.oracle = duckdb.connect(CACHE / f"{self.topic}.duckdb", config={"memory_limit": "8GB"})
        self.oracle.execute("SET enable_progress_bar = false")
        if not self.ask("SHOW TABLES"):
            self.oracle.execute(f"""BEGIN; {events}
                CREATE TABLE log AS SELECT * FROM events;
                CREATE TABLE {name} AS {(folder / "current.sql").read_text()}; COMMIT""")
        self.keys: int = self.ask(f"SELECT count(*) FROM {name}")[0][0]
        found = self.oracle.execute((folder / "parameters.sql").read_text())
        self.parameters = [dict(zip((column[0] for column in found.description), row)) for row in found.fetchall()]

    def ask(self, sql: str) -> Rows:
        return [list(row) for row in self.oracle.execute(sql).fetchall()]

    def messages(self, where: str = "true", later_by: int = 0, partitions: int = PARTITIONS) -> Iterator[Message]:
        """The events as JSON, in order. A partial update leaves out what it does not set."""
        key, is_partial = ", ".join(self.key), self.table["upsertConfig"]["mode"] == "PARTIAL"
        value = "json_merge_patch('{}', to_json(event))" if is_partial else "to_json(event)"
        cursor = self.oracle.cursor().execute(f"""SELECT hash({key}) % {partitions}, concat_ws(':', {key}), {value}
            FROM (SELECT * REPLACE ({self.version} + {later_by} AS {self.version}) FROM log WHERE {where}) event""")
        while batch := cursor.fetchmany(50_000):
            yield from batch

    def fill_topic(self) -> None:
        if topic_size(self.topic) is None:
            create_topic(self.topic)
            publish(self.topic, self.messages())
        if topic_size(self.topic) != self.rows:
            raise SystemExit(f"{self.topic} is incomplete; run `scripts/service reset kafka`, and try again")

    def configs(self, name: str | None = None, topic: str | None = None) -> tuple[Json, Json]:
        table = json.loads(json.dumps(self.table)) | {"tableName": name or self.name}
        stream_of(table)["stream.kafka.topic.name"] = topic or self.topic
        return self.schema | {"schemaName": name or self.name}, table

    def is_key(self, row: Json) -> str:
        return " AND ".join(f"{column} = {row[column]!r}" for column in self.key)

    def arrival(self, engine: Engine) -> Callable[[], bool]:
        """Tells whether each partition's newest event is visible."""
        key = ", ".join(self.key)
        newest = self.ask(f"""SELECT {", ".join(f"arg_max({column}, {self.version})" for column in self.key)},
            max({self.version}) FROM log GROUP BY hash({key}) % {PARTITIONS}""")
        lists = (", ".join(map(repr, values)) for values in zip(*newest))
        wanted = " AND ".join(f"{column} IN ({values})" for column, values in zip([*self.key, self.version], lists))
        return lambda: engine.query(f"SELECT COUNT(*) FROM {self.name} WHERE {wanted}") == [[len(newest)]]

    def sql(self, query: str, dialect: str, run: int) -> str:
        forms = self.queries[query]
        return Template(forms.get(dialect, forms["sql"])).substitute(self.parameters[run % len(self.parameters)])
