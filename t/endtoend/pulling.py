"""Pulls values of every type out of the account, and then rows as they are added."""

from .account import Account
from .cluster import Cluster, Failure

# In Snowflake's SQL, and in PostgreSQL's.
VALUES = [
    ("12345678901234567890.25::NUMBER(38,2)", "12345678901234567890.25"),
    ("'0.30000000000000004'::DOUBLE", "0.30000000000000004::float8"),
    ("'é\"😀'", "'é\"😀'"),
    ("TRUE", "true"),
    ("TRY_HEX_DECODE_BINARY('00ff')", r"'\x00ff'"),
    ("'1969-12-31'::DATE", "'1969-12-31'"),
    ("'23:59:59.5'::TIME", "'23:59:59.5'"),
    ("'1969-12-31 23:59:59.75'::TIMESTAMP_NTZ", "'1969-12-31 23:59:59.75'"),
    ("'2026-03-01 09:30:00.123456+02:00'::TIMESTAMP_TZ", "'2026-03-01 07:30:00.123456Z'"),
    ("'2026-03-01 09:30:00.5+02:00'::TIMESTAMP_LTZ", "'2026-03-01 07:30:00.5Z'"),
    ("""PARSE_JSON('{"a":[1,null]}')""", """'{"a":[1,null]}'"""),
]


def check_pulls(cluster: Cluster, account: Account, table: str) -> None:
    query = "SELECT " + ", ".join(f"{theirs} AS c{n}" for n, (theirs, _) in enumerate(VALUES))
    cluster.call("sfpipe_create_pull", "types", query=query, target="types")
    cluster.call("sfpipe_pull", "types")
    for number, (theirs, ours) in enumerate(VALUES):
        if cluster.sql(f"SELECT c{number} = {ours} FROM types") != "t":
            raise Failure(f"{theirs} came back as {cluster.sql(f'SELECT c{number} FROM types')}")

    account.sql(f"CREATE TABLE {table} (id NUMBER, changed TIMESTAMP_TZ)")
    try:
        cluster.call(
            "sfpipe_create_pull", "rows", table, "pulled", iterate_column="changed", key="{id}"
        )
        for number in range(3):
            account.sql(f"INSERT INTO {table} VALUES ({number}, '2026-01-01 00:00:00.5+02:00')")
            if cluster.call("sfpipe_pull", "rows") != "1":
                raise Failure("an incremental pull missed or doubled a row at its cursor")
    finally:
        account.sql(f"DROP TABLE IF EXISTS {table}")
    print("\nValues of every type, and rows that share a cursor, were pulled back exactly.")
