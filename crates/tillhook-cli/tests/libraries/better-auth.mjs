// better-auth's Stripe plugin with its defaults, the rate limiter of production among them.

import { randomUUID } from "node:crypto";
import { stripe } from "@better-auth/stripe";
import { betterAuth } from "better-auth";
import { getMigrations } from "better-auth/db/migration";
import { toNodeHandler } from "better-auth/node";
import pg from "pg";
import { serve, setting, stripeClient } from "./host.mjs";

const database = new pg.Pool({ connectionString: setting("DATABASE_URL") });
// The drill's outage cuts the idle connections too.
database.on("error", () => {});

await database.query("create table grants (subscription text)");

/**
 * Grants credits each time that it is called, and so shows whether the plugin calls it once for an event.
 * @param {import("stripe").Stripe.Event} event
 */
async function onEvent(event) {
  if (event.type !== "invoice.paid") return;
  const { billing_reason, parent } = event.data.object;
  if (billing_reason === "subscription_create" || billing_reason === "subscription_cycle") {
    await database.query("insert into grants values ($1)", [parent?.subscription_details?.subscription]);
  }
}

const options = {
  baseURL: "http://127.0.0.1",
  secret: randomUUID(),
  database,
  telemetry: { enabled: false },
  plugins: [
    stripe({
      stripeClient,
      stripeWebhookSecret: setting("STRIPE_WEBHOOK_SECRET"),
      onEvent,
      subscription: { enabled: true, plans: [{ name: "pro", lookupKey: "pro_monthly" }] },
    }),
  ],
};
await (await getMigrations(options)).runMigrations();
const auth = betterAuth(options);
const { adapter } = await auth.$context;

/**
 * Makes the rows that the plugin makes before it sends a user to Checkout, and gives the values that it sends along.
 * @param {URLSearchParams} query
 */
async function setup(query) {
  const stripeCustomerId = query.get("customer");
  const email = `${randomUUID()}@example.com`;
  /** @type {{id: string}} */
  const user = await adapter.create({ model: "user", data: { name: "Ada", email, stripeCustomerId } });
  // Two subscriptions can't share a row. The plugin makes one for each itself, as for those made in the Dashboard.
  if (["resubscribe", "one-customer-two-users"].includes(query.get("scenario") ?? "")) return {};
  /** @type {{id: string}} */
  const row = await adapter.create({
    model: "subscription",
    data: { plan: "pro", referenceId: user.id, stripeCustomerId, status: "incomplete", seats: 1 },
  });
  const metadata = { userId: user.id, referenceId: user.id, subscriptionId: row.id };
  return { client_reference_id: user.id, session: { metadata }, subscription: { metadata } };
}

/** @param {URLSearchParams} query */
async function probe(query) {
  const subscription = query.get("subscription");
  const sql = 'select * from subscription where "stripeCustomerId" = $1';
  const { rows } = await database.query(sql, [query.get("customer")]);
  const row = rows.find((row) => row.stripeSubscriptionId === subscription);
  return {
    subscription_status: row?.status ?? null,
    quantity: row?.seats ?? null,
    ends_at: row?.cancelAt ?? null,
    // What the plugin lists as a user's active subscriptions.
    access: rows.some((row) => ["active", "trialing"].includes(row.status)),
    credit_grants: (await database.query("select from grants where subscription = $1", [subscription])).rowCount,
  };
}

serve({ "/setup": setup, "/probe": probe }, toNodeHandler(auth));
