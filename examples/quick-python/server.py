"""A Stripe webhook after its first incident: it verifies the signature, and skips events that it has seen.

It is here to be drilled, not copied. docs/drill.md shows what goes wrong, and what tillhook changes.
"""

import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import stripe

SECRET = os.environ["STRIPE_WEBHOOK_SECRET"]

seen_events: set[str] = set()
parcels: list[str] = []  # A Checkout Session's id for each one sent.
statuses: dict[str, str] = {}  # By subscription.


def ship(session_id: str) -> None:
    time.sleep(0.1)  # Stands for the call to the warehouse.
    parcels.append(session_id)


def handle(event: stripe.Event) -> None:
    if event.id in seen_events:
        return
    thing: Any = event.data.object
    if event.type in ("checkout.session.completed", "checkout.session.async_payment_succeeded"):
        if thing.mode == "payment" and thing.payment_status == "paid":
            ship(thing.id)
    elif event.type.startswith("customer.subscription."):
        statuses[thing.id] = thing.status
    seen_events.add(event.id)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/webhook":
            return self.answer(404)
        try:
            event = stripe.Webhook.construct_event(body, self.headers.get("Stripe-Signature", ""), SECRET)
        except (ValueError, stripe.SignatureVerificationError):
            return self.answer(400, "Bad signature")
        handle(event)
        self.answer(200)

    def do_GET(self) -> None:
        """What the drill asks to see the effects. A real app would serve this in development only."""
        url = urlsplit(self.path)
        if url.path != "/probe":
            return self.answer(404)
        query = dict(parse_qsl(url.query))
        effects = {
            "fulfilments": parcels.count(query.get("session", "")),
            "subscription_status": statuses.get(query.get("subscription", "")),
        }
        self.answer(200, json.dumps(effects))

    def answer(self, status: int, text: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # As a production server has; the default of 5 drops connections.


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(os.environ.get("PORT", "3000"))), Handler)
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
