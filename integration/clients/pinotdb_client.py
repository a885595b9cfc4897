# /// script
# requires-python = ">=3.11"
# dependencies = ["pinotdb==9.2.2", "requests==2.32.5", "sqlalchemy==2.1.10"]
# ///
"""Checks pinotdb's DB-API and its SQLAlchemy dialect against the tables of clients.rs."""

import sys
from urllib.parse import urlsplit

import pinotdb
import sqlalchemy as sa


def check_dbapi(url: str, every_type: str) -> None:
    address = urlsplit(url)
    for multi_stage, half in [(False, 3.5), (True, 3)]:
        cursor = pinotdb.connect(host=address.hostname, port=address.port, use_multistage_engine=multi_stage).cursor()
        full, sparse = cursor.execute(every_type).fetchall()
        assert full[:5] == [1, "Zoë", 2**53 + 1, 0.1, 2.5], full
        # pinotdb does not know BIG_DECIMAL, and gives its JSON with the quotes.
        assert full[5] == '"12345678901234567890.05"', full
        assert full[6:9] == [True, {"a": 1}, "00ff"], full
        assert full[9] == [-(2**63), 7], full
        assert full[10].isoformat() == "2024-01-02T03:04:05.120000", full
        assert sparse[:10] == [2] + [None] * 9, sparse

        cursor.execute("SELECT n / 2 FROM numbers WHERE n = %(n)s", {"n": 7})
        assert cursor.fetchall() == [[half]]
        try:
            cursor.execute("SELECT nam FROM things")
        except pinotdb.DatabaseError as error:
            assert "did you mean `name`" in str(error), error
        else:
            raise AssertionError("an unknown column was accepted")


def check_sqlalchemy(url: str) -> None:
    engine = sa.create_engine(f"pinot://{urlsplit(url).netloc}/query/sql?controller={url}")
    assert sorted(sa.inspect(engine).get_table_names()) == ["numbers", "things"]
    things = sa.Table("things", sa.MetaData(), autoload_with=engine)
    assert len(things.columns) == 11, things.columns.keys()
    assert isinstance(things.c.ts.type, sa.TIMESTAMP)
    assert isinstance(things.c.ok.type, sa.Boolean)

    query = (
        sa.select(things.c.name, sa.func.count().label("rows"))
        .where(things.c.name.in_(["Zoë", "O'Brien"]))
        .group_by(things.c.name)
        .order_by(things.c.name)
        .limit(5)
    )
    with engine.connect() as connection:
        assert connection.execute(query).all() == [("Zoë", 1)]


if __name__ == "__main__":
    server_url, every_type_sql = sys.argv[1:]
    check_dbapi(server_url, every_type_sql)
    check_sqlalchemy(server_url)
