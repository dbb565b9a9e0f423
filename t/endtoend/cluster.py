"""A throwaway PostgreSQL server, reached through a socket in its own directory."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


class Failure(Exception):
    """Something that the user should read without a traceback."""


def literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def wait_until(what: str, condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"timed out waiting for {what}")
        time.sleep(0.05)


class Cluster:
    def __init__(self, directory: Path, settings: str) -> None:
        self.directory = directory
        self.log = directory / "server.log"
        self.environment = os.environ | {"PGHOST": str(directory), "PGDATABASE": "postgres"}
        self.conninfo = f"host='{directory}' dbname=postgres"
        data = directory / "data"
        logins = "--auth-local=trust", "--auth-host=scram-sha-256"
        self.run("initdb", "--no-sync", *logins, "-E", "UTF8", "--no-locale", str(data))
        with open(data / "postgresql.conf", "a") as file:
            print("listen_addresses = ''", file=file)
            print(f"unix_socket_directories = {literal(directory)}", file=file)
            print(settings, file=file)

    def start(self) -> None:
        with open(self.log, "a") as log:
            self.server = subprocess.Popen(
                ["postgres", "-D", self.directory / "data"], stderr=log, start_new_session=True
            )
        wait_until("the server to start", self._is_ready)

    def switch_to_tcp(self) -> None:
        """From now on its clients come over the loopback interface, with a password."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        password = secrets.token_hex()
        self.sql(f"""ALTER ROLE CURRENT_USER PASSWORD '{password}';
            ALTER SYSTEM SET listen_addresses = '127.0.0.1'; ALTER SYSTEM SET port = {port}""")
        self.stop()
        self.environment |= {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGPASSWORD": password}
        self.conninfo = f"host=127.0.0.1 port={port} dbname=postgres password={password}"
        self.start()

    def _is_ready(self) -> bool:
        if self.server.poll() is not None:
            raise Failure(f"the server did not start:\n{self.log.read_text()[-2000:]}")
        return subprocess.run(["pg_isready", "-q"], env=self.environment).returncode == 0

    def children(self) -> list[int]:
        pid = self.server.pid
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def mapped_files(self) -> str:
        return Path(f"/proc/{self.server.pid}/maps").read_text()

    def kill(self) -> None:
        """SIGKILL for the postmaster and all its children."""
        self.server.send_signal(signal.SIGSTOP)
        children = self.children()
        for pid in children:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.server.kill()
        self.server.wait()
        wait_until("the server to end", lambda: not any(map(_is_alive, children)))

    def stop(self) -> None:
        self.server.send_signal(signal.SIGQUIT)
        self.server.wait()

    def run(self, *command: str, text: str | None = None) -> str:
        result = subprocess.run(
            command, input=text, env=self.environment, capture_output=True, encoding="utf-8"
        )
        if result.returncode != 0:
            raise Failure(f"{command[0]} failed: {result.stderr.strip()}")
        return result.stdout.strip()

    def spawn(self, *command: str) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            command, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def sql(self, statements: str) -> str:
        return self.run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", text=statements)

    def call(self, function: str, *arguments: object, **named: object) -> str:
        """Passes dictionaries as JSON, and leaves out named arguments that are None."""

        def show(value: object) -> str:
            return literal(json.dumps(value) if isinstance(value, dict) else value)

        parts = [show(value) for value in arguments]
        parts += [f"{name} => {show(value)}" for name, value in named.items() if value is not None]
        return self.sql(f"SELECT {function}({', '.join(parts)})")

    def status(self, pipeline: str, columns: str) -> str:
        return self.sql(f"SELECT {columns} FROM sfpipe_status WHERE name = {literal(pipeline)}")

    def catch_up(self, pipeline: str, seconds: float = 600) -> None:
        """Gives up early on an error that has not passed within half a minute."""
        deadline, errors = time.monotonic() + seconds, 0
        while self.call("sfpipe_wait", pipeline, f"{min(seconds, 10)} s") != "t":
            errors = errors + 1 if self.status(pipeline, "last_error") else 0
            if errors == 3 or time.monotonic() > deadline:
                status = self.status(pipeline, "state, last_error, hint")
                raise Failure(f"{pipeline} did not catch up: {status}")


def _is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@contextmanager
def plain_cluster(settings: str = "") -> Iterator[Cluster]:
    """Started, with nothing of ours loaded. Nothing of it outlasts the block."""
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    with TemporaryDirectory(prefix="sfpipe-server-") as directory:
        cluster = Cluster(Path(directory), f"wal_level = logical\n{settings}")
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()


@contextmanager
def throwaway_cluster(settings: str = "") -> Iterator[Cluster]:
    """The same, with the extension created."""
    needed = subprocess.check_output("scripts/server-settings", encoding="utf-8")
    with plain_cluster(needed + settings) as cluster:
        cluster.sql("CREATE EXTENSION snowflake_pipe")
        yield cluster
