"""Runs a function under a claim."""

import hashlib
import json
import threading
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


@dataclass
class Claim:
    transport: Transport
    scope: str
    key: str

    def run(self, work: Callable[[], object], request: str | bytes, lease: float, rerun_after_silence: bool) -> Any:
        fingerprint = hashlib.sha256(request.encode() if isinstance(request, str) else request).digest()
        claimed = self._claim(
            fingerprint=b64encode(fingerprint).decode(), lease=f"{lease:.3f}s", rerun_after_silence=rerun_after_silence
        )
        if claimed["replayed"]:
            return json.loads(b64decode(claimed["result"]))
        token = claimed["token"]
        try:
            with self._renewing(token, lease / RENEWALS_PER_LEASE):
                result = b64encode(json.dumps(work(), allow_nan=False).encode()).decode()
        except NothingHappened:
            with suppress(Conflict):
                self._call("/release", token=token)
            raise
        except Exception:
            # The work may have had its effect. Ending the lease says so at once.
            with suppress(HomewardError):
                self._call("/renew", BRIEFLY, token=token, lease=SHORTEST_LEASE)
            raise
        return json.loads(b64decode(self._call("/complete", token=token, result=result)["result"]))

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
            while not ended.wait(every):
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
