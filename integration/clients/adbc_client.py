# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "adbc-driver-flightsql==1.13.0",
#     "adbc-driver-manager==1.13.0",
#     "pyarrow==27.0.0",
# ]
# ///
"""Checks the ADBC Flight SQL driver against the tables of clients.rs."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
from adbc_driver_flightsql import DatabaseOptions, dbapi

RUNNING = "SELECT 1 FROM system.queries WHERE state = 'running' AND strpos(\"sql\", 'SET timeoutMs') = 0"


def connect(address: str, query_options: str = "", **login: str) -> dbapi.Connection:
    settings = {
        # What other gRPC clients accept.
        DatabaseOptions.WITH_MAX_MSG_SIZE.value: str(4 << 20),
        DatabaseOptions.RPC_CALL_HEADER_PREFIX.value + "query-options": query_options,
    }
    return dbapi.connect(f"grpc://{address}", settings | login, autocommit=True)


def rows(db: dbapi.Connection, sql: str, parameters: Any = None) -> list[tuple]:
    with db.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def error_of(db: dbapi.Connection, sql: str, parameters: Any = None) -> str:
    try:
        rows(db, sql, parameters)
    except dbapi.Error as error:
        return str(error)
    raise AssertionError(f"no error from {sql}")


def check_queries(db: dbapi.Connection, every_type: str, large: str) -> None:
    full, sparse = rows(db, every_type)
    assert full[:5] == (1, "Zoë", 2**53 + 1, pa.scalar(0.1, "f4").as_py(), 2.5), full
    assert full[5:8] == (Decimal("12345678901234567890.05"), True, '{"a":1}'), full
    assert full[8:10] == (b"\x00\xff", [-(2**63), 7]), full
    assert full[10].isoformat() == "2024-01-02T03:04:05.120000", full
    assert sparse[:10] == (2,) + (None,) * 9, sparse

    assert [n for n, _ in rows(db, large)] == list(range(1000))
    assert rows(db, "SELECT n FROM numbers WHERE n < 0") == []
    assert "NOT_FOUND" in error_of(db, "SELECT * FROM nope")
    assert "Zoë" in error_of(db, "SELECT CAST(name AS INT) FROM things")
    with db.cursor() as cursor:
        assert cursor.adbc_execute_schema("SELECT big FROM things").types == ["int64"]


def check_parameters(db: dbapi.Connection) -> None:
    cases = [
        ("id = ? AND name = ?", (1, "Zoë"), [(1,)]),
        ("name = ?", ("' OR ''='",), []),
        ("name = ?", (None,), []),
        ("big = ?", (2**53 + 1,), [(1,)]),
        ("big = ?", (2**53,), []),
        ("price = ?", (Decimal("12345678901234567890.05"),), [(1,)]),
        ("price = ?", ("12345678901234567890.05",), [(1,)]),
        ("price = ?", ("12345678901234567890.06",), []),
        ("ts >= ?", (datetime(2024, 1, 2, 4, tzinfo=UTC),), [(2,)]),
        ("raw = ?", (b"\x00\xff",), [(1,)]),
        ("id = ?", pa.table({"id": [2, 9, 1]}), [(2,), (1,)]),
    ]
    for condition, parameters, expected in cases:
        found = rows(db, f"SELECT id FROM things WHERE {condition}", parameters)
        assert found == expected, (condition, parameters, found)
    assert rows(db, "SELECT ?, ?", (1, "a")) == [(1, "a")]

    with db.cursor() as cursor:
        sql = "SELECT COUNT(*) FROM numbers WHERE n < ?"
        assert cursor.adbc_prepare(sql).types == ["int32"]
        for bound in (3, 5):
            cursor.execute(sql, (bound,))
            assert cursor.fetchall() == [(bound,)]
    assert "2 were given" in error_of(db, "SELECT ?", (1, 2))
    assert "bind fewer rows" in error_of(db, "SELECT ?", ("x" * (2 << 20),))


def check_metadata(db: dbapi.Connection) -> None:
    def tables(**filters: Any) -> set[str]:
        catalogs = db.adbc_get_objects(**filters).read_all().to_pylist()
        return {
            f"{schema['db_schema_name']}.{table['table_name']}"
            for catalog in catalogs
            for schema in catalog["catalog_db_schemas"]
            for table in schema["db_schema_tables"]
        }

    assert db.adbc_get_info()["vendor_name"] == "Gamay"
    assert db.adbc_get_table_types() == ["SYSTEM TABLE", "TABLE"]
    assert tables(table_types_filter=["TABLE"]) == {"default.numbers", "default.things"}
    assert tables(table_name_filter="th%") == {"default.things"}
    assert "system.rejects" in tables(db_schema_filter="system")
    for qualified in tables():
        schema, name = qualified.split(".")
        listed = db.adbc_get_table_schema(name, db_schema_filter=schema)
        with db.cursor() as cursor:
            cursor.execute(f'SELECT * FROM "{schema}"."{name}" LIMIT 1')
            read = cursor.fetch_arrow_table().schema
        assert (listed.names, listed.types) == (read.names, read.types), qualified


def cancel(db: dbapi.Connection, endless: str) -> None:
    with db.cursor() as cursor, ThreadPoolExecutor() as pool:
        reading = pool.submit(lambda: (cursor.execute(endless), cursor.fetchall()))
        while not reading.done() and not rows(db, RUNNING):
            pass
        cursor.adbc_cancel()
        assert "cancel" in str(reading.exception()).lower(), reading.exception()


if __name__ == "__main__":
    grpc_address, every_type_sql, large_sql, endless_sql = sys.argv[1:]
    with connect(grpc_address) as connection:
        check_queries(connection, every_type_sql, large_sql)
        check_parameters(connection)
        check_metadata(connection)
        cancel(connection, endless_sql)
    with connect(grpc_address, "useMultistageEngine=true", username="any", password="any") as connection:
        assert rows(connection, "SELECT 7 / 2") == [(3,)]
