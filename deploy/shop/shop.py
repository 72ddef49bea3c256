"""A shop that gives each order ten seconds to be paid. It runs no timer and no job queue.

GET  /orders              every order and its state
POST /orders              place one
POST /orders/ID/pay       pay in time
POST /orders/ID/cancel    the sidecar's webhook
"""

import json
import os
import signal
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import redis
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

SECONDS_TO_PAY = 10
MAX_BODY_BYTES = 1 << 20

store = redis.Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)
webhook = Webhook(os.environ["HOOK_SECRET"])

Reply = tuple[HTTPStatus, object]

# One step, so that an order is either paid or left to expire, never both.
PAY = """
if redis.call('DEL', KEYS[1]) == 0 then return false end
return redis.call('HSET', KEYS[2], ARGV[1], 'paid')
"""


def place() -> Reply:
    order = str(store.incr("last-order"))
    with store.pipeline() as transaction:
        transaction.hset("orders", order, "unpaid")
        transaction.set(f"order:{order}", json.dumps({"sku": 7}), ex=SECONDS_TO_PAY)
        transaction.execute()
    return HTTPStatus.CREATED, {order: "unpaid"}


def pay(order: str) -> Reply:
    if store.eval(PAY, 2, f"order:{order}", "orders", order) is None:
        return HTTPStatus.CONFLICT, {"error": "this order is not waiting for payment"}
    return HTTPStatus.OK, {order: "paid"}


def cancel(order: str, body: bytes, headers: dict[str, str]) -> Reply:
    try:
        event = webhook.verify(body, headers)
    except (WebhookVerificationError, ValueError):
        return HTTPStatus.UNAUTHORIZED, {"error": "bad signature"}
    # The signature covers the body, not the URL.
    if event["key"] != f"order:{order}":
        return HTTPStatus.BAD_REQUEST, {"error": "the event is about another order"}
    # An event may come twice, so handling it twice must do no harm.
    store.hset("orders", order, "cancelled")
    return HTTPStatus.OK, {order: "cancelled"}


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/orders":
            self.reply(HTTPStatus.OK, store.hgetall("orders"))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            self.send_error(HTTPStatus.BAD_REQUEST, "Content-Length is over 1 MiB")
            return
        body = self.rfile.read(int(length))
        match self.path.split("/"):
            case ["", "orders"]:
                self.reply(*place())
            case ["", "orders", order, "pay"]:
                self.reply(*pay(order))
            case ["", "orders", order, "cancel"]:
                self.reply(*cancel(order, body, dict(self.headers)))
            case _:
                self.send_error(HTTPStatus.NOT_FOUND)

    def reply(self, status: HTTPStatus, document: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode() + b"\n")


if __name__ == "__main__":
    # A container's first process ignores the signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    ThreadingHTTPServer(("", 8080), Shop).serve_forever()
