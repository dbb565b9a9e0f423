"""Capturing orders from a second, plain server, against that server's own clients."""

import itertools
import os
import statistics
from collections.abc import Iterator
from contextlib import contextmanager

from endtoend.cluster import Cluster, plain_cluster

from .latency import distant
from .report import Report
from .rig import HERE, SETTINGS, Rig, Run

ROUND_TRIP_SECONDS = 0.02
SLOW_BYTES_PER_SECOND = 10_000_000
MAX_MEMORY_MB = 128
SSL_MODES = {"disable": "over TCP", "require": "over TLS"}

# Into how many parts a backlog is cut by records from which decoding can restart.  A server writes
# such a record every 15 seconds, and here a checkpoint writes it.
BACKLOGS = {"five minutes": 20, "a burst": 1}

# A migration of one captured table, and a table that comes and goes.  Each is a transaction.
DDL_MIX = """
ALTER TABLE {table} ADD added int;
ALTER TABLE {table} RENAME added TO renamed;
CREATE INDEX extra ON {table} (renamed);
ALTER TABLE {table} ALTER renamed SET DEFAULT 1;
DROP INDEX {schema}.extra;
ALTER TABLE {table} DROP renamed;
CREATE TABLE fresh (id int PRIMARY KEY, note text);
COMMENT ON TABLE fresh IS 'short-lived';
DROP TABLE fresh;
"""
COLUMNS = "id int PRIMARY KEY, name text, at timestamptz, total numeric, paid bool, note text"


def _define_pipeline(rig: Rig, upstream: str, **options: str) -> str:
    name = rig.define_pipeline("", False, upstream=upstream, **options)
    rig.sql(f"SELECT sfpipe_add_table('{name}', 'orders')")
    return name


def _parked_pipeline(rig: Rig, upstream: str = "near") -> str:
    return rig.stop(rig.start(_define_pipeline(rig, upstream)))


def _seconds(runs: list[Run]) -> float:
    return min(run.seconds for run in runs)


def _report_memory(report: Report, what: str, runs: list[Run]) -> None:
    peak = max(run.peak_mb for run in runs)
    report.figure(f"upstream: memory, {what}", peak, "MB", at_most=MAX_MEMORY_MB)


def _race(rig: Rig, report: Report, what: str, ours: list[Run], theirs: list[Run]) -> None:
    """Each turn counts, and is compared with the rival's that came right after it."""
    turns = list(zip(ours, theirs, strict=True))
    speeds = [rival.seconds / run.seconds for run, rival in turns]
    shares = [run.source_cpu_seconds / rival.source_cpu_seconds for run, rival in turns]
    report.figure(f"upstream: catch-up {what}", _seconds(ours), "s")
    report.figure("  pg_recvlogical", _seconds(theirs), "s")
    report.figure("  speed against pg_recvlogical, worst turn", min(speeds), "x", 2)
    report.figure("  best turn", max(speeds), "x")
    report.figure("  CPU of the upstream against that, worst turn", max(shares), "x", at_most=0.5)
    report.figure("  best turn", min(shares), "x")
    _report_memory(report, "catch-up", ours)


def _catch_up(rig: Rig, report: Report, transactions: int, repeats: int, backlog: str) -> None:
    turns = {
        mode: [(_parked_pipeline(rig, mode), rig.create_slot("pgoutput")) for _ in range(repeats)]
        for mode in SSL_MODES
    }
    parts = BACKLOGS[backlog]
    part_size = max(transactions // parts, 1)
    rig.source.sql(f"CALL load_orders({part_size}); CHECKPOINT;" * parts)
    rows = part_size * parts * 100
    end = rig.source.sql("SELECT pg_current_wal_insert_lsn()")

    for mode, what in SSL_MODES.items():
        ours, theirs = [], []
        for name, slot in turns[mode]:
            ours.append(rig.run_pipeline(name, rows))
            theirs.append(rig.run_recvlogical(slot, end, f"--dbname=sslmode={mode}"))
        _race(rig, report, f"on {backlog} {what}", ours, theirs)


def _backfill(rig: Rig, report: Report, rows: int, repeats: int) -> None:
    def backfill(upstream: str) -> Run:
        return rig.run_pipeline(_define_pipeline(rig, upstream, backfill="true"), rows)

    rig.source.sql("VACUUM ANALYZE orders; CHECKPOINT")
    near, far, copies = [], [], []
    for _ in range(repeats):
        near.append(backfill("near"))
        far.append(backfill("far"))
        copies.append(rig.time(lambda: rig.source.sql(rf"\copy orders TO '{os.devnull}'")))
    report.figure("upstream: backfill, rows a second", rows / _seconds(near), "")
    speed = _seconds(copies) / _seconds(near)
    report.figure("upstream: backfill, speed against COPY", speed, "x", 0.5)
    slowdown = _seconds(far) / _seconds(near)
    report.figure("upstream: backfill, time with 20 ms round trips", slowdown, "x", at_most=2)
    _report_memory(report, "backfill", near + far)


def _backfill_workers(rig: Rig, report: Report, rows: int) -> None:
    with distant(rig.source, ROUND_TRIP_SECONDS, SLOW_BYTES_PER_SECOND) as slow:
        rig.cluster.call("sfpipe_create_upstream", "slow", slow)
        one, four = (
            rig.run_pipeline(
                _define_pipeline(rig, "slow", backfill="true", backfill_workers=n), rows
            )
            for n in ("1", "4")
        )
    report.figure("upstream: backfill at 10 MB/s a connection, one worker", one.seconds, "s")
    report.figure("  speed of four against one", one.seconds / four.seconds, "x", 3)
    _report_memory(report, "backfill with four workers", [four])


def _huge_transaction(rig: Rig, report: Report, rows: int) -> None:
    name = _parked_pipeline(rig)
    rig.source.sql(f"CALL load_orders(1, {rows})")
    _report_memory(report, f"one transaction of {rows:,} rows", [rig.run_pipeline(name, rows)])


def _offer_tls(source: Cluster) -> None:
    key, certificate = (source.directory / "data" / f"server.{kind}" for kind in ("key", "crt"))
    request = "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"
    source.run(*request, "-keyout", str(key), "-out", str(certificate))
    source.sql("ALTER SYSTEM SET ssl = on")


@contextmanager
def second_server(rig: Rig) -> Iterator[Cluster]:
    """Makes it the rig's source, and the upstream "near"."""
    with plain_cluster(SETTINGS) as source:
        _offer_tls(source)
        source.switch_to_tcp()
        source.environment["PGSSLMODE"] = "disable"
        source.conninfo += " sslmode=disable"
        source.sql((HERE / "orders.sql").read_text())
        rig.cluster.call("sfpipe_create_upstream", "near", source.conninfo)
        rig.source = source
        yield source


def measure_catch_up(rig: Rig, report: Report, transactions: int, repeats: int) -> None:
    with second_server(rig) as source:
        for mode in SSL_MODES:
            rig.cluster.call("sfpipe_create_upstream", mode, f"{source.conninfo} sslmode={mode}")
        source.sql("CREATE PUBLICATION bench FOR TABLE orders")
        for backlog in BACKLOGS:
            _catch_up(rig, report, transactions, repeats, backlog)


def measure(rig: Rig, report: Report, transactions: int, repeats: int) -> None:
    with second_server(rig) as source, distant(source, ROUND_TRIP_SECONDS) as far:
        rig.cluster.call("sfpipe_create_upstream", "far", far)
        source.sql(f"CALL load_orders({transactions})")
        _backfill(rig, report, transactions * 100, repeats)
        _backfill_workers(rig, report, transactions * 100)
        _huge_transaction(rig, report, transactions * 500)


def _time_with_trigger(rig: Rig, slot: str, switch: str, statements: str) -> float:
    switches = (f"ALTER EVENT TRIGGER {slot}_{event} {switch};" for event in ("drop", "end"))
    rig.source.sql("".join(switches) + "VACUUM pg_class, pg_attribute, pg_type, pg_depend")
    return rig.time(lambda: rig.source.sql(statements)).seconds


def _trigger_slowdown(rig: Rig, report: Report, tables: int, migrations: int, repeats: int) -> None:
    """The pipeline is stopped, so that the host does not compete for this machine's cores."""
    source, schema = rig.source, f"of_{tables}"
    source.sql(f"CREATE SCHEMA {schema}")
    source.sql("".join(f"CREATE TABLE {schema}.t{n} ({COLUMNS});\n" for n in range(tables)))
    name = rig.define_pipeline("", False, upstream="near")
    rig.cluster.call("sfpipe_add_schema", name, schema)
    slot = rig.cluster.status(rig.stop(rig.start(name)), "slot_name")
    names = itertools.cycle(f"{schema}.t{n}" for n in range(tables))

    def one_round(number: int) -> tuple[float, float]:
        """The ratio, and the milliseconds added to a statement.  The order alternates."""
        mix = "".join(DDL_MIX.format(schema=schema, table=next(names)) for _ in range(migrations))
        order = ("ENABLE ALWAYS", "DISABLE")[:: 1 if number % 2 else -1]
        seconds = {switch: _time_with_trigger(rig, slot, switch, mix) for switch in order}
        with_trigger, without = seconds["ENABLE ALWAYS"], seconds["DISABLE"]
        return with_trigger / without, (with_trigger - without) * 1000 / mix.count(";")

    for fsync in "on", "off":
        source.sql(f"ALTER SYSTEM SET fsync = {fsync}; SELECT pg_reload_conf()")
        ratios, added = zip(*map(one_round, range(6 * repeats)), strict=True)
        what = f"upstream: DDL with the trigger, {tables:,} tables, fsync {fsync}"
        report.figure(what, statistics.median(ratios), "x", at_most=1.3)
        report.figure("  added to each statement", statistics.median(added), "ms")
    rig.cluster.call("sfpipe_drop", name)


def measure_trigger(rig: Rig, report: Report, migrations: int, repeats: int) -> None:
    with plain_cluster(SETTINGS) as source:
        rig.source = source
        rig.cluster.call("sfpipe_create_upstream", "near", source.conninfo)
        for tables in 200, 2000:
            _trigger_slowdown(rig, report, tables, migrations, repeats)
