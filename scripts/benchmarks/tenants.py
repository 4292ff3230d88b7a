"""The tenants of cases/neighbours: a quiet one, which prints how it fared as JSON, and floods, which never end.

Usage: tenants.py ENDPOINT quiet SECONDS
       tenants.py ENDPOINT large_reads | slow_listings | unread_pages | silent_connections

A flood prints a line once it has begun.
"""

import asyncio
import json
import resource
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

import grpc
from h2.connection import H2Connection
from homeward.v1 import order_pb2
from homeward.v1 import order_service_pb2 as api
from homeward.v1.order_service_pb2_grpc import OrderServiceStub

ENDPOINT = sys.argv[1]
HOST, PORT = ENDPOINT.split(":")
LOUD = "loadtest"
ROUNDS_A_SECOND = 20


def new_order(tenant: str, key: str, note: str = "") -> api.CreateOrderRequest:
    item = order_pb2.LineItem(sku="tea", quantity=2, unit_price_minor=450)
    return api.CreateOrderRequest(
        tenant_id=tenant, idempotency_key=key, customer_id="c-1", currency="USD", items=[item], metadata={"note": note}
    )


async def quiet(orders: OrderServiceStub) -> None:
    """Mints a key, orders with another, and reads, lists and cancels that order. It never retries."""
    times: defaultdict[str, list[float]] = defaultdict(list)

    async def timed(name: str, call: Callable[[], Awaitable[api.CreateOrderResponse]]) -> api.CreateOrderResponse:
        start = time.perf_counter()
        answer = await call()
        times[name].append(time.perf_counter() - start)
        return answer

    async def one_round(delay: float) -> None:
        await asyncio.sleep(delay)
        key = str(uuid.uuid4())
        await timed("mint", lambda: orders.MintKeys(api.MintKeysRequest(tenant_id="quiet")))
        order_id = (await timed("create", lambda: orders.CreateOrder(new_order("quiet", key)))).order.id
        await timed("get", lambda: orders.GetOrder(api.GetOrderRequest(tenant_id="quiet", order_id=order_id)))
        await timed("list", lambda: orders.ListOrders(api.ListOrdersRequest(tenant_id="quiet", page_size=10)))
        cancel = api.CancelOrderRequest(tenant_id="quiet", order_id=order_id, idempotency_key=key)
        await timed("cancel", lambda: orders.CancelOrder(cancel))

    await one_round(0)
    times.clear()
    rounds = (one_round(number / ROUNDS_A_SECOND) for number in range(ROUNDS_A_SECOND * int(sys.argv[3])))
    errors = [error for error in await asyncio.gather(*rounds, return_exceptions=True) if error]
    print(*errors[:1], file=sys.stderr, end="")
    every = sorted(seconds for of_kind in times.values() for seconds in of_kind)
    print(json.dumps({"errors": len(errors), "p99_ms": every[len(every) * 99 // 100] * 1000}))


async def again_and_again(callers: int, call: Callable[[], Awaitable[object]]) -> None:
    """Each caller waits after a refusal for as long as it is told to."""

    async def caller() -> None:
        while True:
            try:
                await call()
            except grpc.aio.AioRpcError as error:
                await asyncio.sleep(int(dict(tuple(error.trailing_metadata()))["grpc-retry-pushback-ms"]) / 1000)

    print("begun", flush=True)
    await asyncio.gather(*(caller() for _ in range(callers)))


async def large_order(orders: OrderServiceStub, region: str) -> str:
    minted = await orders.MintKeys(api.MintKeysRequest(tenant_id=LOUD, region=region))
    answer: api.CreateOrderResponse = await orders.CreateOrder(new_order(LOUD, minted.keys[0], "x" * 250_000))
    return answer.order.id


async def large_reads(orders: OrderServiceStub) -> None:
    request = api.GetOrderRequest(tenant_id=LOUD, order_id=await large_order(orders, "eu"))
    await again_and_again(300, lambda: orders.GetOrder(request))


async def slow_listings(orders: OrderServiceStub) -> None:
    request = api.ListOrdersRequest(tenant_id=LOUD, customer_id="regular", status=order_pb2.ORDER_STATUS_SHIPPED)
    await again_and_again(8, lambda: orders.ListOrders(request))


async def unread_pages(orders: OrderServiceStub) -> None:
    """Every five seconds, a new connection asks for 600 pages of a megabyte, and reads none."""
    for region in ["us", "eu", "ap"] * 5:
        await large_order(orders, region)
    request = api.ListOrdersRequest(tenant_id=LOUD).SerializeToString()
    path = "/homeward.v1.OrderService/ListOrders"
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": ENDPOINT,
        ":path": path,
        "content-type": "application/grpc",
    }
    print("begun", flush=True)
    connections = []
    while True:
        http = H2Connection()
        http.initiate_connection()
        for stream in range(1, 1200, 2):
            http.send_headers(stream, list(headers.items()))
            http.send_data(stream, len(request).to_bytes(5) + request, end_stream=True)
        connections.append(await asyncio.open_connection(HOST, PORT))
        connections[-1][1].write(http.data_to_send())
        await asyncio.sleep(5)


async def silent_connections(_: OrderServiceStub) -> None:
    """3,000 of them, each opened again a second after it is closed."""

    async def stay_silent() -> None:
        with suppress(OSError):
            reader, writer = await asyncio.open_connection(HOST, PORT)
            await reader.read()
            writer.close()
        await asyncio.sleep(1)

    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    await again_and_again(3000, stay_silent)


async def main() -> None:
    tenants = {each.__name__: each for each in [quiet, large_reads, slow_listings, unread_pages, silent_connections]}
    async with grpc.aio.insecure_channel(ENDPOINT) as channel:
        await tenants[sys.argv[2]](OrderServiceStub(channel))


asyncio.run(main())
