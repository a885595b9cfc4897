"""The engines that the benchmarks drive, each in a process of its own."""

import http.client
import json
import multiprocessing
import subprocess
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, ClassVar

import grpc
import psutil

KAFKA = "127.0.0.1:19092"
Json = dict[str, Any]
Rows = list[list[Any]]
Client = Callable[[str], object]


class Refused(Exception):
    """The engine answered with an error."""


def eventually(holds: Callable[[], object], seconds: float, pause: float = 0.1) -> None:
    """Waits until `holds` is true; errors on the way count as not yet."""
    deadline, last = time.monotonic() + seconds, "the condition stayed false"
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except (Refused, OSError, http.client.HTTPException) as error:
            last = str(error)
        time.sleep(pause)
    raise TimeoutError(f"after {seconds} s: {last}")


class Engine:
    name: str
    dialect = "sql"
    pid: int

    def __init__(self, data: Path) -> None:
        self.data = data
        data.mkdir(parents=True, exist_ok=True)

    def start(self) -> None:
        raise NotImplementedError

    def kill(self) -> None:
        raise NotImplementedError

    def create(self, schema: Json, table: Json) -> None:
        raise NotImplementedError

    def query(self, sql: str) -> Rows:
        raise NotImplementedError

    def commit(self, table: str) -> None:
        """Makes everything consumed so far durable."""

    def consume(self, table: str) -> None:
        """Gives an engine that does not consume by itself its turn."""

    def cpu(self) -> float:
        """User and system seconds of the engine's process, to the nanosecond."""
        return time.clock_gettime((~self.pid << 3) | 2)

    def heap(self) -> int:
        """Resident bytes that no file backs."""
        memory = psutil.Process(self.pid).memory_info()
        return int(memory.rss - memory.shared)

    def disk(self) -> int:
        files = {(stat.st_ino, stat.st_blocks) for stat in (path.lstat() for path in self.data.rglob("*"))}
        return sum(blocks for _, blocks in files) * 512

    def settle(self) -> None:
        """Waits for background work, such as seals and compaction, to end."""

        def is_quiet() -> bool:
            before = self.cpu()
            time.sleep(2)
            return self.cpu() - before < 0.15

        eventually(is_quiet, 900, 0)

    def ingest(self, schema: Json, table: Json, has_arrived: Callable[[], bool]) -> tuple[float, float, int]:
        """Creates a table on a filled stream. Gives seconds to catch up, CPU seconds until quiet, and peak heap."""
        peak = 0

        def caught_up() -> bool:
            nonlocal peak
            self.consume(table["tableName"])
            peak = max(peak, self.heap())
            return has_arrived()

        self.settle()
        cpu, began = self.cpu(), time.monotonic()
        self.create(schema, table)
        eventually(caught_up, 3600, 0.25)
        seconds = time.monotonic() - began
        self.settle()
        return seconds, self.cpu() - cpu, peak


class Http:
    """One connection to Gamay."""

    def __init__(self, address: str) -> None:
        self.connection = http.client.HTTPConnection(address, timeout=120)

    def send(self, method: str, path: str, body: Json | None = None) -> Any:
        try:
            self.connection.request(method, path, json.dumps(body).encode() if body else None)
            reply = self.connection.getresponse()
            content = reply.read()
        except (OSError, http.client.HTTPException):
            self.connection.close()
            raise
        if reply.status >= 300:
            raise Refused(f"{path}: {reply.status} {content.decode(errors='replace')[:500]}")
        return json.loads(content)

    def query(self, sql: str) -> Rows:
        reply = self.send("POST", "/query/sql", {"sql": sql})
        if reply["exceptions"]:
            raise Refused(reply["exceptions"][0]["message"][:500])
        rows: Rows = reply["resultTable"]["rows"]
        return rows


class Gamay(Engine):
    name = "gamay"

    def __init__(self, binary: str, data: Path) -> None:
        super().__init__(data)
        self.command = [binary, "serve", "--data-dir", str(data), "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]

    def start(self) -> None:
        addresses, log = self.data / "addresses.json", self.data.with_suffix(".log")
        addresses.unlink(missing_ok=True)
        with log.open("ab") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        self.pid = self.process.pid
        eventually(lambda: addresses.exists() or self.process.poll() is not None, 120, 0.01)
        if self.process.poll() is not None:
            raise RuntimeError(f"gamay exited:\n{log.read_text(errors='replace')[-2000:]}")
        self.addresses: dict[str, str] = json.loads(addresses.read_text())
        self.http = Http(self.addresses["http"])

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def send(self, method: str, path: str, body: Json | None = None) -> Any:
        return Http(self.addresses["http"]).send(method, path, body)

    def create(self, schema: Json, table: Json) -> None:
        self.send("POST", "/schemas", schema)
        self.send("POST", "/tables", table)

    def commit(self, table: str) -> None:
        job = self.send("POST", f"/tables/{table}/forceCommit")["forceCommitJobId"]
        eventually(
            lambda: self.send("GET", f"/tables/forceCommitStatus/{job}")["numberOfSegmentsYetToBeCommitted"] == 0, 600
        )

    def query(self, sql: str) -> Rows:
        try:
            return self.http.query(sql)
        except ConnectionError:  # An idle connection was closed.
            return self.http.query(sql)

    def grpc_client(self) -> Client:
        """Reads each reply whole, and leaves it undecoded."""
        call = grpc.insecure_channel(self.addresses["grpc"]).unary_stream("/gamay.v1.QueryService/Query")

        def query(sql: str) -> object:
            text = sql.encode()
            # Field 1, and its length as a varint of two bytes.
            return list(call(bytes([0x0A, len(text) & 0x7F | 0x80, len(text) >> 7]) + text))

        return query


class ClickHouse(Engine):
    """chdb: its Kafka engine feeding a table that merges rows by key, which is read with FINAL."""

    name = "clickhouse"
    dialect = "clickhouse"
    TYPES: ClassVar = {"INT": "Int32", "LONG": "Int64", "DOUBLE": "Float64", "BOOLEAN": "Bool"}
    MERGES: ClassVar = {"INCREMENT": "sum", "MAX": "max"}

    @staticmethod
    def serve(data: Path, pipe: Connection) -> None:
        from chdb.session import Session

        session = Session(str(data))
        session.query(
            "SET final=1, stream_like_engine_allow_direct_select=1, output_format_json_quote_64bit_integers=0"
        )
        while True:
            try:
                pipe.send(session.query(pipe.recv(), "JSONCompactEachRow").bytes())
            except RuntimeError as error:
                pipe.send(Refused(str(error)))

    def start(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=self.serve, args=(self.data, theirs))
        self.process.start()
        theirs.close()
        self.pid = self.process.pid or 0
        self.query("SELECT 1")

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def create(self, schema: Json, table: Json) -> None:
        name, upsert, key = table["tableName"], table["upsertConfig"], schema["primaryKeyColumns"]
        is_partial, (version,) = upsert["mode"] == "PARTIAL", upsert["comparisonColumns"]
        merges = {column: self.MERGES[how] for column, how in upsert.get("partialUpsertStrategies", {}).items()}
        read, stored = [], []
        for field in (field for part, fields in schema.items() if part.endswith("FieldSpecs") for field in fields):
            column, kind = field["name"], self.TYPES.get(field["dataType"], "String")
            is_list = not field.get("singleValueField", True)
            is_merged = is_partial and column not in key
            if is_merged and column not in (*merges, version):
                kind = f"Nullable({kind})"
            elif kind == "String" and (is_list or column in table["tableIndexConfig"]["invertedIndexColumns"]):
                kind = "LowCardinality(String)"
            kind = f"Array({kind})" if is_list else kind
            read.append(f"{column} {kind}")
            stored.append(
                f"{column} SimpleAggregateFunction({merges.get(column, 'anyLast')}, {kind})" if is_merged else read[-1]
            )
        topic = table["ingestionConfig"]["streamIngestionConfig"]["streamConfigMaps"][0]["stream.kafka.topic.name"]
        self.query(f"""CREATE TABLE {name} ({", ".join(stored)})
            ENGINE {"AggregatingMergeTree" if is_partial else f"ReplacingMergeTree({version})"}
            ORDER BY ({", ".join(key)}) SETTINGS old_parts_lifetime = 1,
            cleanup_delay_period = 1, max_cleanup_delay_period = 1, cleanup_delay_period_random_add = 0""")
        self.query(f"""CREATE TABLE {name}_topic ({", ".join(read)}) ENGINE Kafka SETTINGS
            kafka_broker_list = '{KAFKA}', kafka_topic_list = '{topic}', kafka_group_name = '{time.time_ns()}',
            kafka_format = 'JSONEachRow', kafka_commit_on_select = 1, kafka_poll_timeout_ms = 50""")
        self.query(f"CREATE TABLE {name}_block AS {name}_topic ENGINE Memory")

    def consume(self, table: str) -> None:
        # chdb runs no background consumers, so this is a materialized view's step: one block of a million rows.
        rows, before = 0, -1
        while before < rows < 1_000_000:
            self.query(f"INSERT INTO {table}_block SELECT * FROM {table}_topic")
            before, rows = rows, self.query(f"SELECT count() FROM {table}_block")[0][0]
        # One thread keeps the block in order, which `anyLast` needs.
        self.query(f"INSERT INTO {table} SELECT * FROM {table}_block SETTINGS max_threads = 1")
        self.query(f"TRUNCATE TABLE {table}_block")

    def query(self, sql: str) -> Rows:
        self.pipe.send(sql)
        reply = self.pipe.recv()
        if isinstance(reply, Refused):
            raise reply
        return [json.loads(line) for line in reply.splitlines()]
