// A Stripe webhook as it is often first written: it verifies the signature, then acts on each event as it comes.
// It is here to be drilled, not copied. docs/drill.md shows what goes wrong, and what tillhook changes.

import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import Stripe from "stripe";

const secret = process.env.STRIPE_WEBHOOK_SECRET;
if (!secret) throw new Error("Set STRIPE_WEBHOOK_SECRET");

/** @type {Map<string, number>} Parcels sent, by Checkout Session. */
const parcels = new Map();
/** @type {Map<string, string>} Statuses, by subscription. */
const statuses = new Map();

/** @param {Stripe.Checkout.Session} session */
async function ship(session) {
  await sleep(20); // Stands for the call to the warehouse.
  parcels.set(session.id, (parcels.get(session.id) ?? 0) + 1);
}

/** @param {Stripe.Event} event */
async function handle(event) {
  switch (event.type) {
    case "checkout.session.completed":
    case "checkout.session.async_payment_succeeded": {
      const session = event.data.object;
      if (session.mode === "payment" && session.payment_status !== "unpaid") await ship(session);
      break;
    }
    case "customer.subscription.created":
    case "customer.subscription.updated":
    case "customer.subscription.deleted":
      statuses.set(event.data.object.id, event.data.object.status);
      break;
  }
}

/**
 * What the drill asks to see the effects. A real app would serve this in development only.
 * @param {URLSearchParams} query
 */
function probe(query) {
  return {
    fulfilments: parcels.get(query.get("session") ?? "") ?? 0,
    subscription_status: statuses.get(query.get("subscription") ?? "") ?? null,
  };
}

const server = createServer(async (request, response) => {
  const url = new URL(request.url ?? "/", "http://localhost");
  if (url.pathname === "/probe") return response.end(JSON.stringify(probe(url.searchParams)));
  if (url.pathname !== "/webhook") return response.writeHead(404).end();

  /** @type {Stripe.Event} */
  let event;
  try {
    event = Stripe.webhooks.constructEvent(await buffer(request), request.headers["stripe-signature"] ?? "", secret);
  } catch {
    return response.writeHead(400).end("Bad signature");
  }
  await handle(event);
  response.end();
});

server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`Listening on http://127.0.0.1:${port}`);
});
