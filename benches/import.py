# /// script
# requires-python = ">=3.11"
# dependencies = ["chdb==4.6.0", "grpcio", "psutil"]
# ///
"""Times the import of one table from CSV and from Parquet, into Gamay and into ClickHouse's MergeTree.

It makes its own data, and checks both engines' totals.
"""

import argparse
import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from chdb import session
from engines import Gamay


@dataclass(frozen=True)
class Column:
    name: str
    gamay_type: str
    clickhouse_type: str
    value: str  # ClickHouse SQL, in which {r} is a random number.


# Shaped like a city's table of reported incidents.
COLUMNS = [
    Column("id", "LONG", "Int64", "number"),
    Column("case_number", "STRING", "String", "concat('H', toString(10000000 + {r} % 90000000))"),
    Column("reported", "TIMESTAMP", "DateTime64(3, 'UTC')", "toDateTime(1e9 + number * 90 + {r} % 9000, 'UTC')"),
    Column("block", "STRING", "LowCardinality(String)", "concat(toString({r} % 90), 'XX W ST ', toString({r} % 331))"),
    Column("kind", "STRING", "LowCardinality(String)", "concat('KIND OF INCIDENT ', toString({r} % 35))"),
    Column("description", "STRING", "LowCardinality(String)", "concat('OVER $500, CASE ', toString({r} % 500))"),
    Column("place", "STRING", "LowCardinality(String)", "concat('RESIDENCE ', toString({r} % 200))"),
    Column("arrest", "BOOLEAN", "Bool", "{r} % 4 = 0"),
    Column("beat", "INT", "Int32", "{r} % 2500"),
    Column("district", "INT", "Int32", "{r} % 25"),
    Column("ward", "INT", "Int32", "{r} % 50"),
    Column("latitude", "DOUBLE", "Float64", "(41600000 + {r} % 400000) / 1e6"),
    Column("longitude", "DOUBLE", "Float64", "(-87900000 + {r} % 400000) / 1e6"),
]
FORMATS = {"csv": "CSVWithNames", "parquet": "Parquet"}
TOTALS = "SELECT count(*), sum(beat), sum(length(block)), max(id) FROM incidents"


@dataclass(frozen=True)
class Trial:
    seconds: float
    cpu_seconds: float
    totals: list[float]


def structure() -> str:
    return ", ".join(f"{column.name} {column.clickhouse_type}" for column in COLUMNS)


def make_file(path: Path, rows: int) -> None:
    values = (column.value.format(r=f"cityHash64(number, '{column.name}')") for column in COLUMNS)
    with session.Session() as clickhouse:
        clickhouse.query(
            f"INSERT INTO FUNCTION file('{path}', {FORMATS[path.suffix[1:]]}, $${structure()}$$) "
            f"SELECT {', '.join(values)} FROM numbers({rows})"
        )


def cpu_seconds(who: int) -> float:
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def load_clickhouse(path: Path, home: Path) -> Trial:
    with session.Session(str(home)) as clickhouse:
        clickhouse.query(f"CREATE TABLE incidents ({structure()}) ENGINE MergeTree ORDER BY tuple()")
        source = f"file('{path}', {FORMATS[path.suffix[1:]]}, $${structure()}$$)"
        started, cpu = time.perf_counter(), cpu_seconds(resource.RUSAGE_SELF)
        clickhouse.query(f"INSERT INTO incidents SELECT * FROM {source}")
        seconds, cpu = time.perf_counter() - started, cpu_seconds(resource.RUSAGE_SELF) - cpu
        return Trial(seconds, cpu, [float(total) for total in str(clickhouse.query(TOTALS, "CSV")).split(",")])


def load_gamay(binary: str, path: Path, home: Path) -> Trial:
    """The CPU time is the server's and the client's together."""
    fields = [{"name": column.name, "dataType": column.gamay_type} for column in COLUMNS]
    gamay = Gamay(binary, home / "data")
    gamay.start()
    try:
        schema = {"schemaName": "incidents", "dimensionFieldSpecs": fields}
        gamay.create(schema, {"tableName": "incidents", "tableType": "OFFLINE"})
        started, cpu = time.perf_counter(), gamay.cpu() + cpu_seconds(resource.RUSAGE_CHILDREN)
        subprocess.check_output([binary, "import", "incidents", path, "--server", gamay.addresses["http"]])
        seconds, cpu = time.perf_counter() - started, gamay.cpu() + cpu_seconds(resource.RUSAGE_CHILDREN) - cpu
        return Trial(seconds, cpu, gamay.query(TOTALS)[0])
    finally:
        gamay.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gamay", metavar="BINARY", required=True)
    parser.add_argument("--rows", type=int, default=7_000_000)
    parser.add_argument("--trials", type=int, default=3, help="the best of them is shown")
    options = parser.parse_args()
    engines = {"ClickHouse": load_clickhouse, "Gamay": lambda path, home: load_gamay(options.gamay, path, home)}
    print("| File | MB | Engine | Seconds | CPU seconds |\n|---|---|---|---|---|")
    for extension in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"incidents.{extension}"
            make_file(path, options.rows)
            trials: dict[str, list[Trial]] = {name: [] for name in engines}
            for _ in range(options.trials):
                for name, load in engines.items():
                    with tempfile.TemporaryDirectory() as home:
                        trials[name].append(load(path, Path(home)))
            expected = trials["ClickHouse"][0].totals
            for name, runs in trials.items():
                if expected[0] != options.rows or any(run.totals != expected for run in runs):
                    raise SystemExit(f"{name} has the totals {[run.totals for run in runs]}, not {expected}")
                seconds, cpu = min(run.seconds for run in runs), min(run.cpu_seconds for run in runs)
                print(f"| {extension} | {path.stat().st_size / 1e6:.0f} | {name} | {seconds:.2f} | {cpu:.2f} |")


if __name__ == "__main__":
    main()
