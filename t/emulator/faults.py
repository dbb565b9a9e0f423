"""Passing faults, each of which strikes chosen calls a number of times, or at random."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .web import ApiError, HangUp, Reply

KINDS = (
    "error",  # reply with "status" and "code", unprocessed
    "error_after",  # the same, but processed
    "lose_request",
    "lose_reply",
    "delay",  # wait "seconds", then process
    "hang",  # process, wait "seconds", then hang up
    "reply",  # answer "status" with "headers" and "body", unprocessed
    "garbage",
    "huge",
    "redirect",
    "stale_token",  # another writer opens the channel first
    "expired_token",  # every scoped token expires first
    "stall",  # no commits for "seconds"
)


@dataclass(slots=True)
class Fault:
    kind: str
    on: str = "append"  # a call's name in the request log, or "any"
    count: int = 1  # negative for no end
    skip: int = 0
    probability: float = 1
    containing: str = ""  # only requests with this in their path or body
    status: int = 503
    code: str = "ERR_GENERAL_EXCEPTION_RETRY_REQUEST"
    headers: dict[str, str] = field(default_factory=dict)
    body: str = ""
    repeat: int = 1  # copies of the body
    seconds: float = 3600

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"unknown fault {self.kind!r}: choose from {KINDS}")

    def distort(self, process: Callable[[], Reply]) -> Reply:
        """Plays the kinds that concern only the exchange, not Snowflake's state."""
        match self.kind:
            case "error":
                raise ApiError(self.status, self.code)
            case "error_after":
                process()
                raise ApiError(self.status, self.code)
            case "lose_request":
                raise HangUp
            case "lose_reply" | "hang":
                process()
                time.sleep(self.seconds if self.kind == "hang" else 0)
                raise HangUp
            case "delay":
                time.sleep(self.seconds)
            case "reply":
                return Reply(self.body.encode() * self.repeat, self.status, self.headers)
            case "garbage":
                process()
                return Reply(b'<html>\xff\x00{"next_continuation_token": [')
            case "huge":
                process()
                return Reply(itertools.repeat(b"[" * 2**20, 2048))
            case "redirect":
                return Reply(status=307, headers={"Location": "/redirected"})
        return process()


class Faults:
    def __init__(self) -> None:
        self.armed: list[Fault] = []
        self.random = random.Random(0)
        self._lock = threading.Lock()

    def draw(self, call: str, path: str, body: bytes) -> Fault | None:
        with self._lock:
            for fault in self.armed:
                if fault.on not in (call, "any") or fault.count == 0:
                    continue
                if fault.containing not in path and fault.containing.encode() not in body:
                    continue
                if fault.skip > 0:
                    fault.skip -= 1
                elif self.random.random() < fault.probability:
                    fault.count -= 1
                    return fault
        return None
