# /// script
# requires-python = ">=3.11"
# dependencies = ["chdb==4.6.0", "confluent-kafka", "duckdb==2.0.1", "grpcio", "psutil", "tabulate"]
# ///
"""Runs Gamay and ClickHouse in turn on one Kafka topic, checks their answers against DuckDB, and prints their figures.

Exits 1 if Gamay gives a wrong answer. Run nothing else meanwhile.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import report
from engines import ClickHouse, Gamay
from trial import Trial
from workload import CACHE, Workload

# Events, and events for each key.
SIZES = {"orders": (10_000_000, 2.5), "meters": (5_000_000, 5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gamay", metavar="BINARY", required=True)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--workload", choices=SIZES, action="append", help="default: each in turn")
    parser.add_argument("--rows", type=int, help="default: the workload's own size")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="per query, for the warm-up and for the timing")
    parser.add_argument("--charts", type=Path, default=CACHE, help="the folder for WORKLOAD.svg")
    args = parser.parse_args()

    is_wrong = False
    for name in args.workload or SIZES:
        rows = args.rows or SIZES[name][0]
        workload = Workload(name, rows, int(rows / SIZES[name][1]), args.seed)
        workload.fill_topic()
        with tempfile.TemporaryDirectory() as scratch:
            results = {"gamay": Trial(Gamay(args.gamay, Path(scratch, "gamay")), workload, args.seconds).run()}
            if not args.alone:
                clickhouse = Trial(ClickHouse(Path(scratch, "clickhouse")), workload, args.seconds).run()
                pinot = report.recorded_pinot(workload, clickhouse)
                results |= ({"pinot": pinot} if pinot else {}) | {"clickhouse": clickhouse}
        chart = args.charts / f"{name}.svg"
        chart.write_text(report.chart(workload, results))
        print(
            f"\n## {name}: {rows:,} events, {workload.keys:,} keys\n\n{report.table(workload, results)}\n\nChart: {chart}"
        )
        is_wrong |= bool(results["gamay"]["wrong answers"] or results["gamay"]["wrong counts under updates, %"])
    sys.exit(is_wrong)


if __name__ == "__main__":
    main()
