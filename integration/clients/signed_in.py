# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "adbc-driver-flightsql==1.13.0",
#     "adbc-driver-manager==1.13.0",
#     "pinotdb==9.2.2",
#     "pyarrow==27.0.0",
# ]
# ///
"""Signs in over TLS with pinotdb and the ADBC Flight SQL driver, for security/tls.rs."""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pinotdb
from adbc_driver_flightsql import DatabaseOptions, dbapi

SQL = "SELECT item FROM shop"


def pinotdb_rows(url: str, authority: str, password: str) -> list:
    # Set here, as uv needs the system's authorities.
    os.environ["SSL_CERT_FILE"] = authority
    address = urlsplit(url)
    db = pinotdb.connect(host=address.hostname, port=address.port, scheme="https", username="root", password=password)
    return db.cursor().execute(SQL).fetchall()


def adbc_rows(address: str, authority: str, login: dict[str, str]) -> list:
    settings = {DatabaseOptions.TLS_ROOT_CERTS.value: Path(authority).read_text()} | login
    with dbapi.connect(f"grpc+tls://{address}", settings, autocommit=True) as db, db.cursor() as cursor:
        cursor.execute(SQL)
        return cursor.fetchall()


if __name__ == "__main__":
    server_url, grpc_address, ca_file, root_password = sys.argv[1:]
    assert pinotdb_rows(server_url, ca_file, root_password) == [["tea"]]
    with_token = {DatabaseOptions.AUTHORIZATION_HEADER.value: "Bearer reader-token"}
    for credentials in [{"username": "root", "password": root_password}, with_token]:
        assert adbc_rows(grpc_address, ca_file, credentials) == [("tea",)]
