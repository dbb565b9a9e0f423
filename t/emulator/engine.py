"""Runs Snowflake SQL with Snowflake's rules for transactions. sqlglot reads it, DuckDB executes."""

import json
import logging
import re
import threading
from dataclasses import dataclass, field
from functools import lru_cache

import duckdb
import sqlglot
from sqlglot import TokenType, exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from .dialect import Refused, to_duckdb
from .pipes import Pipe
from .results import TEXT, Encoding, encoding_of
from .settings import Settings
from .snowpipe import FilePipe, Snowpipe
from .storage import Name, Storage, quote
from .streaming import Streaming

logging.getLogger("sqlglot").setLevel(logging.ERROR)

# sqlglot does not read these.
CREATE_PIPE = re.compile(
    r"CREATE\s+PIPE\s+(?P<lenient>IF\s+NOT\s+EXISTS\s+)?(?P<pipe>.+?)\s+AS\s+COPY\s+INTO\s+"
    r"(?P<table>.+?)\s+FROM\s+TABLE\s*\(\s*DATA_SOURCE\s*\(\s*TYPE\s*=>\s*'STREAMING'\s*\)\s*\)"
    r"\s+MATCH_BY_COLUMN_NAME\s*=\s*CASE_INSENSITIVE",
    re.IGNORECASE | re.DOTALL,
)
CREATE_STAGE = re.compile(
    r"CREATE STAGE IF NOT EXISTS (?P<stage>\S+) URL = '(?:s3://(?P<s3>[^']+/)'\s+STORAGE_INTEGRATION"
    r" = \w+|s3compat://(?P<other>[^']+/)' ENDPOINT = '[^']+'\s+CREDENTIALS = \(.+\))"
)
DROP_STAGE = re.compile(r"DROP STAGE IF EXISTS (\S+)")
CREATE_FILE_PIPE = re.compile(
    r"CREATE PIPE IF NOT EXISTS (?P<pipe>\S+) AUTO_INGEST = (?P<auto>TRUE|FALSE) AS COPY INTO "
    r"(?P<table>\S+) FROM @(?P<stage>\S+)\s+FILE_FORMAT = \(TYPE = JSON COMPRESSION = ZSTD.*\)"
    r"\s+MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE(?P<continue> ON_ERROR = CONTINUE)?"
)
ALTER_PIPE = re.compile(
    r"ALTER PIPE (?P<pipe>\S+) (?:SET PIPE_EXECUTION_PAUSED = (?P<paused>TRUE|FALSE)"
    r"|REFRESH(?: PREFIX = '(?P<prefix>[^']*)')?)"
)
DESCRIBE_PIPE = re.compile(r"DESCRIBE PIPE (\S+)")
PIPE_STATUS = re.compile(r"SELECT SYSTEM\$PIPE_STATUS\('(.+)'\)")
COPY_HISTORY = re.compile(
    r"TABLE\(\S+\.INFORMATION_SCHEMA\.COPY_HISTORY\(TABLE_NAME => '([^']+)', "
    r"START_TIME => TO_TIMESTAMP_LTZ\((\d+)\)\)\)"
)
DROP_PIPE = re.compile(r"DROP\s+PIPE\s+IF\s+EXISTS\s+(.+)", re.IGNORECASE | re.DOTALL)
SHOW_GRANTS = re.compile(r"SHOW\s+GRANTS\s+ON\s+(\w+)\s+(.+)", re.IGNORECASE | re.DOTALL)

# The user's role holds all of these, less those in Settings.revoked.
PRIVILEGES = {
    "WAREHOUSE": ("USAGE",),
    "DATABASE": ("USAGE", "CREATE SCHEMA"),
    "SCHEMA": ("USAGE", "CREATE TABLE", "CREATE VIEW", "CREATE PIPE"),
    "TABLE": ("SELECT", "INSERT", "DELETE"),
    "PIPE": ("OPERATE", "MONITOR"),
    "STAGE": ("USAGE",),
}


class SqlError(Exception):
    def __init__(self, message: str, code: str = "001003", state: str = "42000") -> None:
        super().__init__(message)
        self.code = code
        self.state = state


def missing(what: str) -> SqlError:
    message = f"SQL compilation error:\n{what} does not exist or not authorized."
    return SqlError(message, "002003", "02000")


@dataclass
class Result:
    columns: list[str] = field(default_factory=lambda: ["status"])
    rows: list[list[str | None]] = field(default_factory=list)
    encodings: dict[int, Encoding] = field(default_factory=dict)  # by position; else text


@dataclass
class Engine:
    storage: Storage
    streaming: Streaming
    snowpipe: Snowpipe
    settings: Settings
    # Snowflake locks table by table; one lock for all gives a subset of its schedules.
    write_lock: threading.Lock = field(default_factory=threading.Lock)


def _name(text: str) -> Name:
    table = normalize_identifiers(exp.to_table(text, dialect="snowflake"), dialect="snowflake")
    return table.catalog, table.db, table.name


@lru_cache(maxsize=64)
def _parse(text: str) -> exp.Expr:
    tree = sqlglot.parse_one(text, "snowflake")
    return normalize_identifiers(tree, dialect="snowflake")


def split_statements(text: str) -> list[str]:
    try:
        tokens = sqlglot.tokenize(text, "snowflake")
    except sqlglot.errors.TokenError as error:
        raise SqlError(f"SQL compilation error: {error}") from error
    ends = [token.start for token in tokens if token.token_type == TokenType.SEMICOLON]
    bounds = zip([-1, *ends], [*ends, len(text)], strict=True)
    return [part for start, end in bounds if (part := text[start + 1 : end].strip())]


class Session:
    """One request's statements. A transaction that they leave open is rolled back."""

    def __init__(self, engine: Engine, privileged: bool, jsonv2: bool = False) -> None:
        self.engine = engine
        self.jsonv2 = jsonv2
        self.revoked = [] if privileged else engine.settings.revoked
        self.connection = engine.storage.connect()
        self._in_transaction = False
        self._writing = False

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._end("ROLLBACK")
        self.connection.close()

    def _begin_writing(self) -> None:
        """A writer waits for its lock, and then sees all that was committed meanwhile."""
        if not self._writing:
            self.engine.write_lock.acquire()
            self._writing = True
            self.connection.begin()

    def _end(self, how: str) -> None:
        self._in_transaction = False
        if self._writing:
            self._writing = False
            try:
                self.connection.execute(how)
            finally:
                self.engine.write_lock.release()

    def _require(self, privilege: str) -> None:
        if privilege in self.revoked:
            raise SqlError("SQL access control error:\nInsufficient privileges", "003001", "42501")

    def _execute(self, tree: exp.Expr) -> None:
        self.connection.execute(to_duckdb(tree))

    def _query(self, tree: exp.Expr) -> Result:
        if "SELECT" in self.revoked and any(
            table.db not in ("", "INFORMATION_SCHEMA") for table in tree.find_all(exp.Table)
        ):
            raise missing("Object")
        tree = tree.transform(
            lambda node: (
                exp.convert(node.expressions[0].name == "LOADER")
                if isinstance(node, exp.Anonymous) and node.name.upper() == "IS_ROLE_IN_SESSION"
                else node
            )
        )
        relation = self.connection.sql(to_duckdb(tree))
        encodings = [encoding_of(str(kind)) if self.jsonv2 else TEXT for kind in relation.types]
        values = ", ".join(e.expression.format(f"#{n}") for n, e in enumerate(encodings, 1))
        rows = [
            [None if v is None else e.finish(v) for e, v in zip(encodings, row, strict=True)]
            for row in relation.project(values).fetchall()
        ]
        return Result(relation.columns, rows, dict(enumerate(encodings)))

    def _create_pipe(self, match: re.Match[str]) -> None:
        self._require("CREATE PIPE")
        pipes, name, table = (
            self.engine.streaming.pipes,
            _name(match["pipe"]),
            _name(match["table"]),
        )
        if not self.engine.storage.columns(table):
            raise missing(f"Table '{table[2]}'")
        if name in pipes and not match["lenient"]:
            raise SqlError(f"Object '{name[2]}' already exists.", "002002", "42710")
        pipes.setdefault(name, Pipe(name, table))

    def _file_pipe(self, text: str) -> FilePipe:
        if pipe := self.engine.snowpipe.pipes.get(_name(text)):
            return pipe
        raise missing(f"Pipe '{text}'")

    def _create_file_pipe(self, match: re.Match[str]) -> None:
        self._require("CREATE PIPE")
        snowpipe, pipe = self.engine.snowpipe, Pipe(_name(match["pipe"]), _name(match["table"]))
        location = snowpipe.stages.get(_name(match["stage"]))
        if not location or not self.engine.storage.columns(pipe.table):
            raise missing("Stage or table")
        if pipe.name not in snowpipe.pipes:
            snowpipe.add(FilePipe(pipe, location, match["auto"] == "TRUE", not match["continue"]))

    def _alter_pipe(self, match: re.Match[str]) -> None:
        self._require("OPERATE")
        snowpipe, pipe = self.engine.snowpipe, self._file_pipe(match["pipe"])
        if match["paused"]:
            pipe.paused = match["paused"] == "TRUE"
        else:
            staged = snowpipe.listing(pipe.location)
            snowpipe.enqueue(pipe, [p for p in staged if p.startswith(match["prefix"] or "")])

    def _copy_history(self, match: re.Match[str]) -> str:
        self.connection.execute(
            "CREATE OR REPLACE TEMP TABLE copy_history (file_name TEXT, status TEXT,"
            " row_count BIGINT, row_parsed BIGINT, error_count BIGINT, first_error_message TEXT)"
        )
        if rows := self.engine.snowpipe.copy_history(_name(match[1]), int(match[2])):
            self.connection.executemany("INSERT INTO copy_history VALUES (?, ?, ?, ?, ?, ?)", rows)
        return "copy_history"

    def _snowpipe(self, text: str) -> Result | None:
        """Runs the statement if it concerns stages or their pipes."""
        if match := DESCRIBE_PIPE.fullmatch(text):
            pipe = self._file_pipe(match[1])
            return Result(
                ["created_on", "name"], [[f"{pipe.created:.3f}000000", pipe.pipe.name[2]]]
            )
        if match := PIPE_STATUS.fullmatch(text):
            self._require("MONITOR")
            pipe = self._file_pipe(match[1])
            state = "PAUSED" if pipe.paused else "RUNNING"
            status = {"executionState": state, "pendingFileCount": len(pipe.queue)}
            return Result(rows=[[json.dumps(status)]])
        if COPY_HISTORY.search(text):
            return self._query(_parse(COPY_HISTORY.sub(self._copy_history, text)))
        if match := CREATE_STAGE.fullmatch(text):
            location = match["s3"] or match["other"]
            self.engine.snowpipe.stages.setdefault(_name(match["stage"]), location)
        elif match := DROP_STAGE.fullmatch(text):
            self.engine.snowpipe.stages.pop(_name(match[1]), None)
        elif match := CREATE_FILE_PIPE.fullmatch(text):
            self._create_file_pipe(match)
        elif match := ALTER_PIPE.fullmatch(text):
            self._alter_pipe(match)
        else:
            return None
        self._end("COMMIT")
        return Result()

    def _show_grants(self, kind: str, text: str) -> Result:
        name = _name(text)
        path = [part for part in name if part]
        schemas = "FROM duckdb_schemas() WHERE [database_name, schema_name][:?] = ?"
        exists = {
            "WAREHOUSE": name[2] in self.engine.settings.warehouses,
            "PIPE": name in self.engine.streaming.pipes or name in self.engine.snowpipe.pipes,
            "STAGE": name in self.engine.snowpipe.stages,
            "TABLE": kind == "TABLE" and self.engine.storage.columns(name),
        }.get(kind, self.connection.execute(schemas, [len(path), path]).fetchall())
        if not exists or "USAGE" in self.revoked:
            raise missing(f"{kind.title()} '{'.'.join(path)}'")
        return Result(
            ["created_on", "privilege", "granted_on", "name", "granted_to", "grantee_name"],
            [
                ["0", held, kind, text, "ROLE", "SYSADMIN" if held in self.revoked else "LOADER"]
                for held in PRIVILEGES[kind]
            ],
        )

    def _create(self, tree: exp.Create) -> None:
        self._require(f"CREATE {tree.kind}")
        comment = tree.find(exp.SchemaCommentProperty)
        if tree.kind == "DATABASE":
            self.connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {quote(tree.this.name)}")
        elif tree.kind == "TABLE" and isinstance(tree.this, exp.Schema) and tree.expression:
            # DuckDB takes no column types in CREATE TABLE ... AS.
            table = tree.this.this
            if not self.engine.storage.columns((table.catalog, table.db, table.name)):
                self._execute(exp.Create(this=tree.this.copy(), kind="TABLE"))
                self._execute(exp.insert(tree.expression, table))
        else:
            self._execute(tree)
        if comment and tree.kind == "TABLE":
            self._execute(
                exp.Comment(
                    this=tree.this.this.copy(), kind="TABLE", expression=comment.this.copy()
                )
            )

    def _alter(self, tree: exp.Alter) -> None:
        table = (tree.this.catalog, tree.this.db, tree.this.name)
        for change in tree.find_all(exp.AlterColumn):
            if new_type := change.args.get("dtype"):
                before = dict(self.engine.storage.columns(table)).get(change.name, "")
                after = to_duckdb(new_type).replace(" ", "").replace("TEXT", "VARCHAR")
                if re.sub(r"\(\d+,", "", before) != re.sub(r"\(\d+,", "", after):
                    raise Refused(f"cannot change column {change.name} from {before} to {after}")
        self._execute(tree)

    def _merge(self, tree: exp.Merge) -> None:
        source = tree.args["using"]
        tree = tree.copy()
        self.connection.execute(f"CREATE OR REPLACE TEMP TABLE merged AS FROM {to_duckdb(source)}")
        tree.set("using", exp.table_("merged", alias=source.alias_or_name))
        target, using, on = (to_duckdb(tree.args[part]) for part in ("this", "using", "on"))
        if self.connection.execute(
            f"SELECT 1 FROM {target} JOIN {using} ON {on}"
            f" GROUP BY {quote(tree.this.alias_or_name)}.rowid HAVING count(*) > 1"
        ).fetchall():
            raise SqlError("Duplicate row detected during DML action", "100090", "42P18")
        self._execute(tree)

    def _write(self, tree: exp.Expr) -> None:
        if isinstance(tree, exp.Create | exp.Alter | exp.Drop):
            self._end("COMMIT")
        self._begin_writing()
        match tree:
            case exp.Create():
                self._create(tree)
            case exp.Alter():
                self._alter(tree)
            case exp.Merge():
                self._merge(tree)
            case exp.Insert() if tree.args.get("overwrite"):
                tree = tree.copy()
                tree.set("overwrite", False)
                self._execute(exp.delete(tree.this.find(exp.Table).copy()))
                self._execute(tree)
            case exp.Insert() | exp.Update() | exp.Delete() | exp.Drop() | exp.TruncateTable():
                self._execute(tree)
            case _:
                raise Refused(f"unsupported statement: {tree.sql('snowflake')[:80]}")
        if not self._in_transaction:
            self._end("COMMIT")

    def _dispatch(self, text: str) -> Result:
        if result := self._snowpipe(text):
            return result
        if match := SHOW_GRANTS.fullmatch(text):
            return self._show_grants(match[1].upper(), match[2])
        if match := CREATE_PIPE.fullmatch(text):
            self._end("COMMIT")
            self._create_pipe(match)
            return Result()
        if match := DROP_PIPE.fullmatch(text):
            self._end("COMMIT")
            self.engine.streaming.pipes.pop(_name(match[1]), None)
            self.engine.snowpipe.pipes.pop(_name(match[1]), None)
            return Result()
        match tree := _parse(text):
            case exp.Query():
                return self._query(tree)
            case exp.Transaction():
                self._in_transaction = True
            case exp.Commit() | exp.Rollback():
                self._end(tree.key)
            case exp.Grant() | exp.Command() if text.upper().startswith("GRANT"):
                pass
            case exp.Alter() if tree.kind == "SESSION":
                pass
            case _:
                self._write(tree)
        return Result()

    def run(self, text: str) -> Result:
        try:
            return self._dispatch(text)
        except duckdb.CatalogException as error:
            if "does not exist" in str(error):
                raise missing(str(error).split(" does not exist")[0]) from error
            raise SqlError(str(error), "002002", "42710") from error
        except duckdb.ConstraintException as error:
            raise SqlError("NULL result in a non-nullable column", "100072", "22000") from error
        except (sqlglot.errors.SqlglotError, duckdb.Error, Refused) as error:
            raise SqlError(f"SQL compilation error:\n{error}") from error
