"""Passes signed requests on to the local S3 server, so that faults can strike them."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote, urlencode, urlsplit

from .account import Account
from .web import ApiError, Reply, Request


class Relay:
    """Its calls are named bucket_put, bucket_head and bucket_get."""

    def __init__(self, account: Account) -> None:
        self._account = account

    def _forward(self, request: Request) -> Reply:
        store = urlsplit(self._account.settings.object_store)
        query = f"?{urlencode(request.query, quote_via=quote)}" if request.query else ""
        with closing(HTTPConnection("127.0.0.1", store.port or 0)) as connection:
            headers = dict(request.headers.items())
            connection.request(request.method, request.path + query, request.body or None, headers)
            reply = connection.getresponse()
            metadata = {k: v for k, v in reply.getheaders() if k.lower().startswith("x-amz-meta")}
            return Reply(reply.read(), reply.status, metadata)

    def handle(self, request: Request) -> Reply:
        call = f"bucket_{request.method.lower()}"
        self._account.stats[call] += 1
        fault = self._account.faults.draw(call, request.path, b"")
        if fault is None:
            return self._forward(request)
        self._account.stats["bucket_faults"] += 1
        try:
            return fault.distort(lambda: self._forward(request))
        except ApiError as error:
            return Reply(f"<Error><Code>{error.code}</Code></Error>".encode(), error.status)
