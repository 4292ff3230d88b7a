"""Runs a function under a claim."""

import hashlib
import inspect
import json
import threading
import time
import uuid
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from .errors import Conflict, HomewardError, Unsettled
from .transport import Transport

RENEWALS_PER_LEASE = 3
SHORTEST_LEASE = "0.1s"
# For a call that only saves others some waiting.
BRIEFLY = 2.0


class NothingHappened(Exception):
    """Raise this from the work if it has had no effect and will have none. The key is then free again."""

    # It speaks only for the innermost claim. An outer one may have had effects before.
    _is_spent = False


class ResultNotStored(Exception):
    """The work is done, and returned `value`. Call `store` with it, or with a value that fits, until that succeeds."""

    def __init__(self, value: Any, store: Callable[[Any], Any]) -> None:
        super().__init__("the work is done, but its result is not stored")
        self.value, self.store = value, store


@dataclass
class Claim:
    transport: Transport
    scope: str
    key: str

    def run(self, work: Callable[[], object], request: str | bytes, lease: float, **options: object) -> Any:
        if inspect.iscoroutinefunction(work):
            raise TypeError("the work must not be an async function")
        fingerprint = hashlib.sha256(request.encode() if isinstance(request, str) else request).digest()
        claimed = self._claim(fingerprint=b64encode(fingerprint).decode(), lease=f"{lease:.3f}s", **options)
        if claimed["replayed"]:
            return json.loads(b64decode(claimed["result"]))
        token = claimed["token"]
        try:
            with self._renewing(token, lease / RENEWALS_PER_LEASE):
                value = work()
                if inspect.iscoroutine(value):
                    value.close()
                    raise NothingHappened("the work must not be async")
        except Exception as error:
            if isinstance(error, NothingHappened) and not error._is_spent:
                error._is_spent = True
                with suppress(Conflict):
                    self._call("/release", token=token)
            else:
                # The work may have had its effect. Ending the lease says so at once.
                with suppress(HomewardError):
                    self._call("/renew", BRIEFLY, token=token, lease=SHORTEST_LEASE)
            raise
        return self._complete(token, value)

    def _complete(self, token: int, value: object) -> Any:
        try:
            result = b64encode(json.dumps(value, allow_nan=False).encode()).decode()
            return json.loads(b64decode(self._call("/complete", token=token, result=result)["result"]))
        except (HomewardError, TypeError, ValueError) as error:
            raise ResultNotStored(value, lambda value: self._complete(token, value)) from error

    def _claim(self, **fields: Any) -> Any:
        attempt_id = str(uuid.uuid4())
        try:
            return self._call("", attempt_id=attempt_id, **fields)
        except Conflict:
            # Its answer was lost for so long that the attempt has ended.
            return self._call("", attempt_id=str(uuid.uuid4()), **fields)
        except Unsettled:
            # It may have been given the claim unseen, which would then become unknown.
            with suppress(HomewardError):
                self._call("/release", BRIEFLY, attempt_id=attempt_id)
            raise

    @contextmanager
    def _renewing(self, token: int, every: float) -> Iterator[None]:
        ended = threading.Event()

        def renew() -> None:
            due = time.monotonic() + every
            while not ended.wait(due - time.monotonic()):
                due = time.monotonic() + every
                # The result will count even if the lease has ended.
                with suppress(HomewardError):
                    self._call("/renew", every, token=token)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _call(self, path: str, patience: float | None = None, **fields: object) -> Any:
        return self.transport.post(f"/claims{path}", self.key, {"scope": self.scope, **fields}, patience)
