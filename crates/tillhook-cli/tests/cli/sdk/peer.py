"""Signs or checks the body on standard input with Stripe's and Standard Webhooks' own packages."""

import sys

import stripe
from standardwebhooks.webhooks import Webhook

action, secret, *values = sys.argv[1:]
body = sys.stdin.buffer.read().decode()

if action == "sign":
    print(stripe.WebhookSignature.generate_signature_header(body, secret, int(values[0])))
elif action == "verify":
    print(stripe.Webhook.construct_event(body, values[0], secret).id)
elif action == "verify-fact":
    headers = dict(zip(["webhook-id", "webhook-timestamp", "webhook-signature"], values, strict=True))
    print(Webhook(secret).verify(body, headers)["id"])
else:
    sys.exit(f"unknown action {action}")
