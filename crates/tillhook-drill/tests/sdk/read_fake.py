"""Reads the fake API with Stripe's own SDK, and prints what it found as JSON."""

import json
import sys

import stripe


def main(base: str, key: str, session_id: str, subscription_id: str, thin_id: str) -> None:
    client = stripe.StripeClient(key, base_addresses={"api": base}, max_network_retries=1)
    v1 = client.v1

    events = [event.id for event in v1.events.list({"limit": 4}).auto_paging_iter()]
    forwards = v1.events.list({"limit": 4, "ending_before": events[-1]}).auto_paging_iter()
    paid = v1.events.list({"types": ["invoice.paid", "charge.refunded"], "created": {"gte": 0}})
    thin_events = client.v2.core.events.list({"limit": 5, "types": ["v1.invoice.paid"]})
    thin = client.v2.core.events.retrieve(thin_id)

    session = v1.checkout.sessions.retrieve(session_id, {"expand": ["line_items", "customer"]})
    assert session.line_items and isinstance(session.customer, stripe.Customer)
    by_intent = v1.checkout.sessions.list({"payment_intent": str(session.payment_intent)})
    subscriptions = v1.subscriptions.list({"status": "all", "limit": 100, "expand": ["data.customer"]})
    subscription = v1.subscriptions.retrieve(subscription_id)
    items = v1.subscription_items.list({"subscription": subscription_id, "limit": 5})

    entitled = v1.entitlements.active_entitlements.list({"customer": session.customer.id, "limit": 5})
    complete = v1.checkout.sessions.list({"status": "complete", "created": {"gte": 0, "lt": session.created + 1}})
    destinations = client.v2.core.event_destinations.list({"include": ["webhook_endpoint.url"]})

    missing = None
    try:
        v1.invoices.retrieve("in_missing")
    except stripe.InvalidRequestError as error:
        missing = error.code

    found = {
        "events": events,
        "forwards": [event.id for event in forwards],
        "paid": len(list(paid.auto_paging_iter())),
        "thin_events": len(list(thin_events.auto_paging_iter())),
        "snapshot_event": thin.to_dict()["snapshot_event"],
        "sold": session.line_items.data[0].amount_total,
        "by_intent": [each.id for each in by_intent.data],
        "customers": len(
            {
                each.customer.id
                for each in subscriptions.auto_paging_iter()
                if isinstance(each.customer, stripe.Customer)
            }
        ),
        "embedded_items": [len(subscription.items.data), subscription.items.has_more],
        "items": len(list(items.auto_paging_iter())),
        "account": v1.accounts.retrieve_current().id,
        "endpoints": [endpoint.url for endpoint in v1.webhook_endpoints.list().data],
        "destinations": [each.webhook_endpoint and each.webhook_endpoint.url for each in destinations.data],
        "features": [each.lookup_key for each in v1.entitlements.features.list({"limit": 1}).data],
        "entitled": len(list(entitled.auto_paging_iter())),
        "complete": [each.id for each in complete.data],
        "line_items": len(v1.checkout.sessions.line_items.list(session_id, {"limit": 100}).data),
        "missing": missing,
    }
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    stripe.enable_telemetry = False
    main(*sys.argv[1:])
