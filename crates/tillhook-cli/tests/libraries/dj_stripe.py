"""dj-stripe with its defaults, in a Django project of one file."""

# The libraries are not in the linters' environment.
# mypy: disable-error-code="import-not-found"

import os
from importlib import import_module
from socketserver import ThreadingMixIn
from typing import Any
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import django
import stripe
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import include, path

ENDPOINT_UUID = "00000000-0000-4000-8000-000000000000"
ORDER_STATUSES = {"succeeded": "paid", "processing": "pending", "requires_payment_method": "failed"}

urlpatterns: list[Any] = []
# A subscription's id for each period whose credits were granted.
grants: list[str] = []


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128


class QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


def configure() -> None:
    fake_api = f"http://127.0.0.1:{os.environ['STRIPE_API_PORT']}"
    stripe.api_base = stripe.upload_api_base = stripe.connect_api_base = fake_api
    stripe.enable_telemetry = False
    url = urlsplit(os.environ["DATABASE_URL"])
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": url.hostname,
        "PORT": url.port,
        "USER": url.username,
        "PASSWORD": url.password,
        "NAME": url.path[1:],
    }
    settings.configure(
        ALLOWED_HOSTS=["127.0.0.1"],
        DATABASES={"default": database},
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "djstripe"],
        LOGGING_CONFIG=None,
        ROOT_URLCONF=__name__,
        SECRET_KEY=os.urandom(32).hex(),
        DJSTRIPE_FOREIGN_KEY_TO_FIELD="id",
        STRIPE_API_HOST=fake_api,
        STRIPE_LIVE_MODE=False,
        STRIPE_TEST_SECRET_KEY="sk_test_" + "fake" * 6,
    )
    django.setup()


def objects(model: str) -> Any:
    return apps.get_model("djstripe", model).objects


def grant(event: Any, **_: Any) -> None:
    """Grants credits each time that it is called, and so shows whether dj-stripe calls it once for an event."""
    invoice = event.data["object"]
    if invoice["billing_reason"] in ("subscription_create", "subscription_cycle"):
        subscription = invoice["parent"]["subscription_details"]["subscription"]
        django.db.transaction.on_commit(lambda: grants.append(subscription))


def probe(request: Any) -> Any:
    """But for the grants, each field is what an app would work out from dj-stripe's tables."""
    ids = request.GET

    def stored(model: str, id: str | None) -> dict[str, Any]:
        return objects(model).filter(id=id).values_list("stripe_data", flat=True).first() or {}

    session = stored("Session", ids["session"])
    payment = stored("PaymentIntent", ids["payment_intent"])
    subscription = stored("Subscription", ids["subscription"])
    items = [item.stripe_data for item in objects("SubscriptionItem").filter(subscription=ids["subscription"])]
    dispute = objects("Dispute").filter(id=ids["dispute"]).first()
    paying_charge = objects("Invoice").filter(id=ids["invoice"]).values_list("charge", flat=True).first()
    is_sale = session.get("mode") == "payment" and session["status"] == "complete"
    return JsonResponse(
        {
            "fulfilments": int(is_sale and session["payment_status"] != "unpaid"),
            "order_status": ORDER_STATUSES.get(payment.get("status", "")),
            "amount": payment.get("amount_received"),
            "amount_refunded": stored("Charge", ids["charge"]).get("amount_refunded"),
            "refunds": objects("Refund").filter(charge=ids["charge"]).count(),
            "dispute_status": dispute and dispute.stripe_data["status"],
            "dispute_customer": dispute and dispute.charge.customer_id,
            "subscription_status": subscription.get("status"),
            "ends_at": subscription.get("cancel_at"),
            "quantity": items[0]["quantity"] if items else None,
            "items": len(items),
            # Customer.has_any_active_subscription() would raise: it reads a period that basil moved to the items.
            "access": any(row.is_status_current() for row in objects("Subscription").filter(customer=ids["customer"])),
            "invoice_status": stored("Invoice", ids["invoice"]).get("status"),
            "invoice_refunded": stored("Charge", paying_charge).get("amount_refunded"),
            "credit_grants": grants.count(ids["subscription"]),
        }
    )


def main() -> None:
    configure()
    call_command("migrate", verbosity=0)
    secret = os.environ["STRIPE_WEBHOOK_SECRET"]
    objects("WebhookEndpoint").create(
        id="we_1", djstripe_uuid=ENDPOINT_UUID, secret=secret, livemode=False, enabled_events=["*"], status="enabled"
    )
    django.db.connection.close()
    import_module("djstripe.event_handlers").djstripe_receiver("invoice.paid")(grant)
    urlpatterns.extend([path("stripe/", include("djstripe.urls", namespace="djstripe")), path("probe", probe)])
    with make_server("127.0.0.1", 0, get_wsgi_application(), Server, QuietHandler) as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
