"""An SQS FIFO queue that never runs out of paid orders, each in a group of its own.

Usage: endless_queue.py PORT. `GET /` says how many messages have been deleted. It keeps no message and checks nothing,
so that it costs far less than the nodes that read it.
"""

import asyncio
import itertools
import json
import sys
import time
import uuid
from typing import Any

numbers = itertools.count()
deleted = 0


def message() -> dict[str, Any]:
    key, number = str(uuid.uuid4()), str(next(numbers))
    order = {
        "tenant_id": "shop",
        "idempotency_key": key,
        "customer_id": f"customer-{number}",
        "currency": "USD",
        "items": [{"sku": "tea", "quantity": 2, "unit_price_minor": 450}],
        "payment": {"payment_method": "pm_card_visa"},
    }
    body = {"specversion": "1.0", "id": key, "source": "shop", "type": "homeward.command.create_order", "data": order}
    attributes = {
        "MessageGroupId": key,
        "SequenceNumber": number,
        "SentTimestamp": str(time.time_ns() // 1_000_000),
        "ApproximateReceiveCount": "1",
    }
    return {"MessageId": key, "ReceiptHandle": key, "Body": json.dumps(body), "Attributes": attributes}


def answer(action: str, request: dict[str, Any]) -> dict[str, Any]:
    global deleted
    if action == "AmazonSQS.ReceiveMessage":
        return {"Messages": [message() for _ in range(min(10, request["MaxNumberOfMessages"]))]}
    if action == "AmazonSQS.DeleteMessageBatch":
        deleted += len(request["Entries"])
        return {"Successful": [{"Id": entry["Id"]} for entry in request["Entries"]], "Failed": []}
    if action == "AmazonSQS.DeleteMessage":
        deleted += 1
    return {} if action else {"deleted": deleted}


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[1:-1]
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            request = await reader.readexactly(int(headers.get("content-length", 0)))
            body = json.dumps(answer(headers.get("x-amz-target", ""), json.loads(request or "{}"))).encode()
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


asyncio.run(main())
