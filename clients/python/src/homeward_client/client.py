"""The calls. docs/api.md describes each."""

import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote

from . import types
from .claims import Claim
from .transport import Transport

Result = TypeVar("Result")


class Client:
    """One tenant's client, which threads may share.

    `routers` are URLs, the nearest first. A call is retried with its key for `patience` seconds, and then raises
    `Unsettled`. `token` may be a function, which is called for each request.
    """

    def __init__(
        self,
        routers: Sequence[str],
        tenant: str,
        *,
        token: str | Callable[[], str] | None = None,
        patience: float = 30,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._transport = Transport(routers, tenant, token, patience, tls)

    def mint_key(self) -> str:
        """A new key whose home is near and healthy. Store it before you use it."""
        return self.mint_keys({})["keys"][0]

    def mint_keys(self, request: types.MintKeysRequest) -> types.MintKeysResponse:
        return cast(types.MintKeysResponse, self._transport.post("/keys", None, request))

    def create_order(self, key: str, order: types.CreateOrderRequest) -> types.CreateOrderResponse:
        return cast(types.CreateOrderResponse, self._transport.post("/orders", key, order))

    def import_order(self, key: str, order: types.ImportOrderRequest) -> types.ImportOrderResponse:
        return cast(types.ImportOrderResponse, self._transport.post("/imports", key, order))

    def cancel_order(
        self, key: str, order_id: str, request: types.CancelOrderRequest | None = None
    ) -> types.CancelOrderResponse:
        return cast(types.CancelOrderResponse, self._change(key, order_id, "cancel", request or {}))

    def update_order_status(
        self, key: str, order_id: str, request: types.UpdateOrderStatusRequest
    ) -> types.UpdateOrderStatusResponse:
        return cast(types.UpdateOrderStatusResponse, self._change(key, order_id, "status", request))

    def refund_order(self, key: str, order_id: str, request: types.RefundOrderRequest) -> types.RefundOrderResponse:
        return cast(types.RefundOrderResponse, self._change(key, order_id, "refunds", request))

    def capture_payment(
        self, key: str, order_id: str, request: types.CapturePaymentRequest | None = None
    ) -> types.CapturePaymentResponse:
        return cast(types.CapturePaymentResponse, self._change(key, order_id, "capture", request or {}))

    def amend_order(self, key: str, order_id: str, request: types.AmendOrderRequest) -> types.AmendOrderResponse:
        return cast(types.AmendOrderResponse, self._change(key, order_id, "amend", request))

    def abandon_key(self, key: str) -> types.AbandonKeyResponse:
        return cast(types.AbandonKeyResponse, self._transport.post("/keys/abandon", key, {}))

    def lookup_key(self, key: str, order_id: str | None = None, command: str | None = None) -> types.LookupKeyResponse:
        query = {"idempotency_key": key, "order_id": order_id, "command": command}
        return cast(types.LookupKeyResponse, self._transport.get("/keys", query))

    def get_order(self, order_id: str) -> types.Order:
        return cast(types.Order, self._transport.get(path_of(order_id), {})["order"])

    def get_order_by_reference(self, client_reference: str) -> types.Order:
        return cast(types.Order, self._transport.get("/references", {"client_reference": client_reference})["order"])

    def list_orders(
        self,
        *,
        status: types.OrderStatus | None = None,
        customer_id: str | None = None,
        provider_reference: str | None = None,
        start_time: str | None = None,
        end_time: str | None = None,
        page_size: int | None = None,
    ) -> Iterator[types.Order]:
        """Newest first, through all pages. Times are RFC 3339."""
        query = {
            "status": status,
            "customer_id": customer_id,
            "provider_reference": provider_reference,
            "start_time": start_time,
            "end_time": end_time,
            "page_size": page_size,
        }
        while True:
            page = self._transport.get("/orders", query)
            yield from page["orders"]
            query["page_token"] = page["next_page_token"]
            if not query["page_token"]:
                return

    def run_once(
        self,
        scope: str,
        key: str,
        request: str | bytes,
        work: Callable[[], Result],
        *,
        lease: float = 30,
        rerun_after_silence: bool = False,
        note: str = "",
    ) -> Result:
        """Calls `work` unless it has been called for this key, and returns the key's result, which is kept as JSON.

        `request` is whatever must be the same in a retry. If `work` raises `NothingHappened`, the key is free again.
        If it raises anything else, the outcome is unknown until an operator settles it, who sees `note`.
        """
        return cast(
            Result,
            Claim(self._transport, scope, key).run(
                work, request, lease, rerun_after_silence=rerun_after_silence, note=note
            ),
        )

    def close(self) -> None:
        for router in self._transport.routers:
            router.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _change(self, key: str, order_id: str, command: str, request: Mapping[str, object]) -> Any:
        return self._transport.post(f"{path_of(order_id)}/{command}", key, request)


def path_of(order_id: str) -> str:
    return f"/orders/{quote(order_id, safe='')}"
