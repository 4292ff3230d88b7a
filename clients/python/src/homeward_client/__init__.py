"""A client for Homeward, in which a retried command runs once."""

from .claims import NothingHappened, ResultNotStored
from .client import Client
from .errors import (
    ActionRequired,
    Conflict,
    Failed,
    HomewardError,
    InvalidRequest,
    KeyExpired,
    NotAuthorized,
    NotFound,
    Unsettled,
)

__all__ = [
    "ActionRequired",
    "Client",
    "Conflict",
    "Failed",
    "HomewardError",
    "InvalidRequest",
    "KeyExpired",
    "NotAuthorized",
    "NotFound",
    "NothingHappened",
    "ResultNotStored",
    "Unsettled",
]
