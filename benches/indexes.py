# /// script
# requires-python = ">=3.11"
# dependencies = ["chdb==4.6.0", "grpcio", "psutil"]
# ///
"""Times each index against Gamay's own scan and against ClickHouse's nearest index or projection, and prints Markdown.

The tables, queries and targets are in workloads/indexes.toml. Exits 1 if answers differ. Run nothing else meanwhile.
"""

import argparse
import hashlib
import math
import statistics
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from engines import ClickHouse, Engine, Gamay, Json, Rows

SUITES = tomllib.loads((Path(__file__).parent / "workloads/indexes.toml").read_text())
CACHE = Path.home() / ".cache/gamay-workloads"
TARGET_OVER_CLICKHOUSE = 2
# An index may cost a query that it cannot help 10%.
TARGET_WHERE_UNSELECTIVE = 1 / 1.1
ROUNDS = 3
SECONDS_IN_A_ROUND = 0.17
# A query that has taken this long needs no more rounds.
SECONDS_AT_MOST = 1.5


@dataclass
class Contender:
    engine: Engine
    sql: str
    answer: Rows = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def run(self, by_cpu: bool) -> None:
        """One round."""
        clock = self.engine.cpu if by_cpu else time.perf_counter
        deadline = time.monotonic() + SECONDS_IN_A_ROUND
        while time.monotonic() < deadline and sum(self.seconds) < SECONDS_AT_MOST:
            began = clock()
            self.answer = self.engine.query(self.sql)
            self.seconds.append(clock() - began)


def data_file(clickhouse: ClickHouse, suite: Json, rows: int) -> Path:
    values = (
        f"{column['value'].replace('$random', f'cityHash64(number, {name!r})')} AS {name}"
        for name, column in suite["columns"].items()
        if "value" in column
    )
    select = f"SELECT {', '.join(values)} FROM numbers({rows})"
    path = CACHE / f"indexes-{hashlib.sha256(select.encode()).hexdigest()[:8]}.parquet"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        clickhouse.query(f"INSERT INTO FUNCTION file('{partial}', Parquet) {select}")
        partial.rename(path)
    return path


def load_gamay(gamay: Gamay, table: str, suite: Json, config: Json, data: Path) -> int:
    """Gives the table's bytes."""
    columns = suite["columns"].items()
    fields = [{"name": name, "dataType": column["type"]} for name, column in columns]
    transforms = [
        {"columnName": name, "transformFunction": it["transform"]} for name, it in columns if "transform" in it
    ]
    identity = {"tableName": table, "tableType": "OFFLINE", "ingestionConfig": {"transformConfigs": transforms}}
    gamay.create({"schemaName": table, "dimensionFieldSpecs": fields}, identity | config)
    command = [gamay.command[0], "import", table, str(data), "--server", gamay.addresses["http"]]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return int(gamay.query(f"SELECT SUM(bytes) FROM system.segments WHERE table_name = '{table}'")[0][0])


def load_clickhouse(clickhouse: ClickHouse, table: str, suite: Json, data: Path) -> None:
    stored = {name: column["clickhouse"] for name, column in suite["columns"].items() if "value" in column}
    columns = ", ".join(f"{name} {kind}" for name, kind in stored.items())
    clickhouse.query(f"CREATE TABLE {table} {suite['clickhouse'].replace('$columns', columns)}")
    # One block makes one part, which is what merges would end with.
    clickhouse.query(f"""INSERT INTO {table} SELECT * FROM file('{data}', Parquet)
        SETTINGS min_insert_block_size_rows = 100000000, min_insert_block_size_bytes = 0, max_insert_threads = 1""")


def agree(left: Rows, right: Rows) -> bool:
    def close(a: object, b: object) -> bool:
        if isinstance(a, int | float) and isinstance(b, int | float) and float in (type(a), type(b)):
            return math.isclose(a, b)
        return a == b

    return len(left) == len(right) and all(close(a, b) for rows in zip(left, right) for a, b in zip(*rows, strict=True))


def verdict(gain: float, target: float | None) -> str:
    missed = target is not None and gain < target
    return f"{gain:.{1 if gain >= 2 else 2}f}x" + (f" (target {target:.2g}x missed)" if missed else "")


def measure(gamay: Gamay, clickhouse: ClickHouse, name: str, suite: Json, by_cpu: bool) -> Iterator[str]:
    for label, query in suite["queries"].items():
        contenders = [
            Contender(gamay, query["sql"].replace("$table", name)),
            Contender(gamay, query["sql"].replace("$table", f"{name}_plain")),
            Contender(clickhouse, query.get("clickhouse", query["sql"]).replace("$table", name)),
        ]
        # In turns, so that a slow spell of the machine falls on all alike.
        for contender in contenders * ROUNDS:
            contender.run(by_cpu)
        if not all(agree(contenders[0].answer, other.answer) for other in contenders[1:]):
            raise SystemExit(f"{name}, {label}: the answers differ: {[each.answer[:3] for each in contenders]}")
        index, scan, peer = (statistics.median(each.seconds) * 1000 for each in contenders)
        target = query.get("target")
        over_scan = verdict(scan / index, target or TARGET_WHERE_UNSELECTIVE)
        over_peer = verdict(peer / index, TARGET_OVER_CLICKHOUSE if target else None)
        yield f"| {name} | {label} | {index:.2f} | {scan:.2f} | {over_scan} | {peer:.2f} | {over_peer} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gamay", metavar="BINARY", required=True)
    parser.add_argument("--rows", type=int, default=7_000_000)
    parser.add_argument("--only", choices=SUITES, action="append", help="default: every index")
    parser.add_argument("--cpu", action="store_true", help="compare CPU time, not latency, as on a busy machine")
    options = parser.parse_args()
    sizes = ["| Index | Table without it, MB | With it, MB | Import without it, s | With it, s |", "|---" * 5 + "|"]
    print("| Index | Query | With it, ms | Scan, ms | Gain | ClickHouse, ms | Gain |\n" + "|---" * 7 + "|")
    floor: list[float] = []
    for name in options.only or SUITES:
        with ExitStack() as stack:
            home, suite = Path(stack.enter_context(tempfile.TemporaryDirectory())), SUITES[name]
            gamay, clickhouse = Gamay(options.gamay, home / "gamay"), ClickHouse(home / "clickhouse")
            for engine in (gamay, clickhouse):
                engine.start()
                stack.callback(engine.kill)
            clickhouse.query("SET final = 0, use_query_condition_cache = 0, engine_file_truncate_on_insert = 1")
            data, megabytes, seconds = data_file(clickhouse, suite, options.rows), [], []
            for table, config in ((f"{name}_plain", suite.get("plain", {})), (name, suite["indexed"])):
                began = time.monotonic()
                megabytes.append(load_gamay(gamay, table, suite, config, data) / 1e6)
                seconds.append(time.monotonic() - began)
            load_clickhouse(clickhouse, name, suite, data)
            gamay.settle()
            sizes.append(f"| {name} | {' | '.join(f'{figure:.1f}' for figure in megabytes + seconds)} |")
            for line in measure(gamay, clickhouse, name, suite, options.cpu):
                print(line, flush=True)
            Contender(gamay, "SELECT 1", seconds=floor).run(options.cpu)
    print(f"\n`SELECT 1` takes {statistics.median(floor) * 1000:.2f} ms in Gamay.\n", *sizes, sep="\n")


if __name__ == "__main__":
    main()
