"""A small threaded HTTP/1.1 server on loopback. It knows nothing of Snowflake."""

import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

Json = dict[str, Any]


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str = "") -> None:
        super().__init__(message or code)
        self.status = status
        self.code = code


class HangUp(Exception):
    """Closes the connection without a reply."""


@dataclass
class Request:
    method: str
    path: str  # still percent-encoded
    query: dict[str, str]
    headers: Message
    body: bytes
    arrived: float
    connection: int  # the client's port
    notes: Json = field(default_factory=dict)  # for the request log

    def json(self) -> Json:
        try:
            value = json.loads(self.body or b"{}")
        except ValueError as error:
            raise ApiError(400, "390142", f"Malformed JSON: {error}") from error
        if not isinstance(value, dict):
            raise ApiError(400, "390142", "The body must be a JSON object")
        return value


@dataclass
class Reply:
    body: bytes | Iterator[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def json_reply(value: object, status: int = 200) -> Reply:
    body = json.dumps(value, default=str, ensure_ascii=False).encode()
    return Reply(body, status, {"Content-Type": "application/json"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "_Server"

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") == "chunked":
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:size])
            self.rfile.readline()
            return b"".join(chunks)
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            raise HangUp
        return body

    def _answer(self) -> None:
        arrived = time.time()
        path, _, query = self.path.partition("?")
        reply = self.server.application(
            Request(
                self.command,
                path,
                dict(parse_qsl(query)),
                self.headers,
                self._body(),
                arrived,
                self.client_address[1],
            )
        )
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if isinstance(reply.body, bytes):
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body)
        else:
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.writelines(reply.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _answer

    def log_message(self, format: str, *args: Any) -> None:
        """The request log takes its place."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, application: Callable[[Request], Reply], tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.application = application
        self.tls = tls

    def finish_request(self, request: Any, client_address: Any) -> None:
        # Clients are killed at any moment: that is what the tests are for.
        with suppress(OSError, HangUp):
            peer: socket.socket = request
            if self.tls:
                peer = self.tls.wrap_socket(peer, server_side=True)
            with peer:
                _Handler(peer, client_address, self)


def serve(application: Callable[[Request], Reply], tls: ssl.SSLContext | None) -> int:
    """Serves in the background, and returns the port."""
    server = _Server(application, tls)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
