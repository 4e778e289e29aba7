// Signs or checks the body on standard input with Stripe's and Standard Webhooks' own packages.

import { buffer } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import Stripe from "stripe";

const [action, secret, ...values] = process.argv.slice(2);
const body = await buffer(process.stdin);

if (action === "sign") {
  const timestamp = Number(values[0]);
  console.log(Stripe.webhooks.generateTestHeaderString({ payload: body.toString(), secret, timestamp }));
} else if (action === "verify") {
  console.log(Stripe.webhooks.constructEvent(body, values[0], secret).id);
} else if (action === "verify-fact") {
  const headers = { "webhook-id": values[0], "webhook-timestamp": values[1], "webhook-signature": values[2] };
  const fact = /** @type {{id: string}} */ (new Webhook(secret).verify(body, headers));
  console.log(fact.id);
} else {
  throw new Error(`unknown action ${action}`);
}
