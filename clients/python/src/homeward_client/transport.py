"""Sends one request until it has a final answer, to one router after another."""

import json
import os
import random
import ssl
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from itertools import count
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from .errors import InvalidRequest, error_of
from .types import INT64_FIELDS

# Above the servers' own limit, so that their reason arrives first.
ANSWER_WITHIN = 12.0
CONNECT_WITHIN = 3.0
PAUSE_AFTER_SILENCE = 0.25
MOST_IDLE_CONNECTIONS = 16


class Router:
    def __init__(self, url: str, tls: ssl.SSLContext | None, has_token: bool) -> None:
        self.url = urlsplit(url)
        if self.url.scheme not in ("http", "https") or not self.url.hostname:
            raise ValueError(f"{url!r} must be a URL such as https://homeward.example:7100")
        if has_token and self.url.scheme == "http" and self.url.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError(f"refusing to send a token to {url} without TLS")
        self._tls = tls
        self._idle: deque[HTTPConnection] = deque(maxlen=MOST_IDLE_CONNECTIONS)
        self._process = os.getpid()

    def exchange(
        self, method: str, path: str, headers: Mapping[str, str | bytes], body: str | None, timeout: float
    ) -> tuple[int, Any]:
        """The status and the JSON. A connection that has been idle may have been closed, which is no fault of the router's."""
        if self._process != os.getpid():
            # After a fork, two processes would read each other's answers.
            self._idle, self._process = deque(maxlen=MOST_IDLE_CONNECTIONS), os.getpid()
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect(timeout)
            return self._exchange_on(connection, method, path, headers, body, timeout)
        try:
            return self._exchange_on(connection, method, path, headers, body, timeout)
        except (ConnectionError, ssl.SSLEOFError):
            return self._exchange_on(self._connect(timeout), method, path, headers, body, timeout)

    def _connect(self, timeout: float) -> HTTPConnection:
        host, timeout = self.url.netloc, min(timeout, CONNECT_WITHIN)
        is_secure = self.url.scheme == "https"
        connection = (
            HTTPSConnection(host, timeout=timeout, context=self._tls)
            if is_secure
            else HTTPConnection(host, timeout=timeout)
        )
        connection.connect()
        return connection

    def _exchange_on(
        self,
        connection: HTTPConnection,
        method: str,
        path: str,
        headers: Mapping[str, str | bytes],
        body: str | None,
        timeout: float,
    ) -> tuple[int, Any]:
        try:
            connection.sock.settimeout(timeout)
            connection.request(method, self.url.path.rstrip("/") + path, body, headers)
            response = connection.getresponse()
            answer = response.status, json.loads(response.read())
        except BaseException:
            connection.close()
            raise
        if connection.sock:
            self._idle.append(connection)
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Transport:
    def __init__(
        self,
        routers: Sequence[str],
        tenant: str,
        token: str | Callable[[], str] | None,
        patience: float,
        tls: ssl.SSLContext | None,
    ) -> None:
        if isinstance(routers, str) or not routers:
            raise ValueError("routers must be a list of one or more URLs")
        self.routers = [Router(url, tls, token is not None) for url in routers]
        self._prefix = f"/v1/tenants/{quote(tenant, safe='')}"
        self._token, self._patience = token, patience
        self._first = 0

    def get(self, path: str, query: Mapping[str, object]) -> Any:
        words = {
            name: json.dumps(value) if isinstance(value, bool) else value
            for name, value in query.items()
            if value is not None
        }
        return self._send("GET", f"{path}?{urlencode(words)}", None, None, None)

    def post(self, path: str, key: str | None, body: Mapping[str, object], patience: float | None = None) -> Any:
        return self._send("POST", path, key, json.dumps(body), patience)

    def _send(self, method: str, path: str, key: str | None, body: str | None, patience: float | None) -> Any:
        """A call with its own patience is a quick one, which must get past a router that hangs."""
        give_up, first = time.monotonic() + (patience or self._patience), self._first
        longest = min(ANSWER_WITHIN, patience / len(self.routers)) if patience else ANSWER_WITHIN
        for attempt in count():
            index, headers = (first + attempt) % len(self.routers), self._headers(key)
            timeout = max(min(longest, give_up - time.monotonic()), 1.0)
            try:
                status, answer = self.routers[index].exchange(method, self._prefix + path, headers, body, timeout)
                if not isinstance(answer, dict) or (status != 200 and "reason" not in answer):
                    raise ValueError(f"HTTP {status} came from something other than Homeward")
            except (OSError, HTTPException, ValueError) as error:
                self._first = (index + 1) % len(self.routers)
                # One silent router says nothing about the others.
                has_tried_all = attempt + 1 >= len(self.routers)
                pause = PAUSE_AFTER_SILENCE * random.uniform(1, 1.5) if has_tried_all else 0
                answer = {"reason": "NO_ANSWER", "detail": f"{self.routers[index].url.geturl()}: {error}"}
            else:
                if status == 200:
                    return with_integers(answer)
                if "retry_after_ms" not in answer:
                    break
                pause = answer["retry_after_ms"] / 1000
            if time.monotonic() + pause >= give_up:
                break
            time.sleep(pause)
        raise error_of(answer, key)

    def _headers(self, key: str | None) -> dict[str, str | bytes]:
        headers: dict[str, str | bytes] = {"content-type": "application/json"}
        if key is not None:
            if any(char < " " or char == "\x7f" for char in key):
                raise InvalidRequest(
                    {"reason": "INVALID_REQUEST", "detail": "a key must not contain control characters"}, key
                )
            headers["idempotency-key"] = json.dumps(key, ensure_ascii=False).encode()
        if self._token is not None:
            headers["authorization"] = f"Bearer {(self._token() if callable(self._token) else self._token).strip()}"
        return headers


def with_integers(value: Any, name: str = "") -> Any:
    """Protobuf's JSON has 64-bit integers as strings."""
    if isinstance(value, list):
        return [with_integers(item) for item in value]
    if isinstance(value, dict) and name != "metadata":
        return {name: with_integers(item, name) for name, item in value.items()}
    return int(value) if name in INT64_FIELDS else value
