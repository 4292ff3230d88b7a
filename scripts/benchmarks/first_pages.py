"""Times the first page of each kind of listing, among the orders of cases/listings, and prints each p99 as JSON.

Usage: first_pages.py ENDPOINT LENGTH_OF_A_PAYMENTS_ID
"""

import json
import random
import sys
import time
from collections.abc import Callable

import grpc
from google.protobuf.timestamp_pb2 import Timestamp
from homeward.v1 import order_pb2
from homeward.v1.order_service_pb2 import ListOrdersRequest
from homeward.v1.order_service_pb2_grpc import OrderServiceStub

CALLS = 500
DAY = 24 * 3600
GUEST = "customer-000000000"
chance = random.Random(1)


def some_day(customer_id: str = "") -> ListOrdersRequest:
    start = int(time.time()) - chance.randrange(2 * DAY, 364 * DAY)
    times = Timestamp(seconds=start), Timestamp(seconds=start + DAY)
    return ListOrdersRequest(customer_id=customer_id, start_time=times[0], end_time=times[1])


def some_customer() -> ListOrdersRequest:
    return ListOrdersRequest(customer_id=f"customer-{chance.randrange(0, 120_000) * 5 + 2:09}")


def some_payment() -> ListOrdersRequest:
    return ListOrdersRequest(provider_reference=f"pi_eu_{chance.randrange(1, 1_600_000)}_".ljust(int(sys.argv[2]), "0"))


LISTINGS: dict[str, Callable[[], ListOrdersRequest]] = {
    "all": ListOrdersRequest,
    "confirmed": lambda: ListOrdersRequest(status=order_pb2.ORDER_STATUS_CONFIRMED),
    "shipped": lambda: ListOrdersRequest(status=order_pb2.ORDER_STATUS_SHIPPED),
    "delivered": lambda: ListOrdersRequest(status=order_pb2.ORDER_STATUS_DELIVERED),
    "day": some_day,
    "customer": some_customer,
    "largest_customer": lambda: ListOrdersRequest(customer_id=GUEST),
    "largest_customers_day": lambda: some_day(GUEST),
    "largest_customers_confirmed": lambda: ListOrdersRequest(
        customer_id=GUEST, status=order_pb2.ORDER_STATUS_CONFIRMED
    ),
    "provider_reference": some_payment,
}


def p99_ms(orders: OrderServiceStub, new_request: Callable[[], ListOrdersRequest]) -> float:
    times = []
    for _ in range(CALLS):
        request = new_request()
        request.tenant_id = "shop"
        start = time.perf_counter()
        page = orders.ListOrders(request)
        times.append(time.perf_counter() - start)
        if not page.orders:
            sys.exit(f"no order matches {request}")
    return sorted(times)[CALLS * 99 // 100 - 1] * 1000


with grpc.insecure_channel(sys.argv[1]) as channel:
    stub = OrderServiceStub(channel)
    print(json.dumps({f"list_{name}_p99_ms": p99_ms(stub, request) for name, request in LISTINGS.items()}))
