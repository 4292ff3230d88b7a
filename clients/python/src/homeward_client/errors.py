"""One type of error for each thing that a caller must do."""

from typing import Any


class HomewardError(Exception):
    """`reason` is the API's, or NO_ANSWER. `key` is the call's idempotency key, if it has one."""

    def __init__(self, problem: dict[str, Any], key: str | None) -> None:
        super().__init__(problem, key)
        self.reason: str = problem["reason"]
        self.detail: str = problem.get("detail", "")
        self.metadata: dict[str, str] = problem.get("metadata", {})
        self.violations: list[dict[str, str]] = problem.get("violations", [])
        self.key = key

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


class Unsettled(HomewardError):
    """The command may have run, or may still. Keep the key, and send the same request later."""


class InvalidRequest(HomewardError):
    """The request is wrong, or differs from the first one with its key. Correct it."""


class NotAuthorized(HomewardError):
    """Get a token that allows the call, and keep the key."""


class ActionRequired(HomewardError):
    """Show the customer the challenge in `metadata`, and then send the same request with the same key."""


class Failed(HomewardError):
    """Nothing was ordered or charged, and nothing will be. You may start anew with a new key."""


class Conflict(HomewardError):
    """The order or the claim does not allow this. Read it to see why."""


class KeyExpired(HomewardError):
    """The command ended long ago. Act on the outcome in `metadata`, and do not send it with a new key."""


class NotFound(HomewardError):
    """There is no such order."""


_BY_REASON: dict[str, type[HomewardError]] = {
    "INVALID_REQUEST": InvalidRequest,
    "PARAMETER_MISMATCH": InvalidRequest,
    "UNAUTHENTICATED": NotAuthorized,
    "PERMISSION_DENIED": NotAuthorized,
    "ACTION_REQUIRED": ActionRequired,
    "PAYMENT_DECLINED": Failed,
    "NOT_ATTEMPTED": Failed,
    "KEY_ABANDONED": Failed,
    "DUPLICATE_REFERENCE": Conflict,
    "INVALID_TRANSITION": Conflict,
    "REFUND_FAILED": Conflict,
    "CLAIM_LOST": Conflict,
    "KEY_EXPIRED": KeyExpired,
    "ORDER_NOT_FOUND": NotFound,
    "NOT_FOUND": NotFound,
}


def error_of(problem: dict[str, Any], key: str | None) -> HomewardError:
    """A reason that is not known here counts as unsettled, because keeping the key is always safe."""
    return _BY_REASON.get(problem["reason"], Unsettled)(problem, key)
