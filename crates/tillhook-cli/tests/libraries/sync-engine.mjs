// stripe-sync-engine with its defaults. Like its own server, this answers 400 when the library throws.

import { createRequire } from "node:module";
import { buffer } from "node:stream/consumers";
import { API_KEY, serve, setting, stripeClient } from "./host.mjs";

// Its ES module can't find its migrations.
/** @type {typeof import("@supabase/stripe-sync-engine")} */
const { StripeSync, runMigrations } = createRequire(import.meta.url)("@supabase/stripe-sync-engine");

const databaseUrl = setting("DATABASE_URL");
await runMigrations({ databaseUrl, schema: "stripe" });
const sync = new StripeSync({
  poolConfig: { connectionString: databaseUrl },
  stripeSecretKey: API_KEY,
  stripeWebhookSecret: setting("STRIPE_WEBHOOK_SECRET"),
});
// It has no setting for the API's address, and has made no request yet.
sync.stripe = stripeClient;
const { pool } = sync.postgresClient;
// The drill's outage cuts the idle connections too.
pool.on("error", () => {});

// The library only mirrors Stripe's objects, so each field is what an app would work out from that mirror.
const PROBE = `
  with session as (select * from stripe.checkout_sessions where id = $1),
       subscription as (select * from stripe.subscriptions where id = $2),
       item as (select * from stripe.subscription_items where subscription = $2 and deleted is not true),
       charge as (select * from stripe.charges where id = $4),
       dispute as (select * from stripe.disputes where id = $5)
  select
    (select count(*) from session where mode = 'payment' and status = 'complete' and payment_status <> 'unpaid')
      as fulfilments,
    (select status from stripe.payment_intents where id = (select payment_intent from session)) as payment_status,
    coalesce((select amount_received from stripe.payment_intents where id = (select payment_intent from session)),
             (select amount_total from session)) as amount,
    (select amount_refunded from charge) as amount_refunded,
    (select count(*) from stripe.refunds where charge = $4 and status = 'succeeded') as refunds,
    (select status from dispute) as dispute_status,
    (select customer from stripe.charges where id = (select charge from dispute)) as dispute_customer,
    (select status from subscription) as subscription_status,
    (select cancel_at from subscription) as ends_at,
    (select min(quantity) from item) as quantity,
    (select count(*) from item) as items,
    exists (select from stripe.subscriptions s left join stripe.invoices i on i.id = s.latest_invoice
            where s.customer = $6 and s.status in ('active', 'trialing') and i.status is distinct from 'void') as access,
    (select status from stripe.invoices where id = $3) as invoice_status,
    (select sum(amount_refunded) from stripe.charges where payment_intent in
      (select payment ->> 'payment_intent' from stripe.invoice_payments where invoice = $3)) as invoice_refunded,
    (select count(*) from stripe.invoices where status = 'paid'
      and lines #>> '{data,0,parent,subscription_item_details,subscription}' = $2
      and billing_reason in ('subscription_create', 'subscription_cycle')) as credit_grants`;

/** @type {Record<string, string>} */
const ORDER_STATUSES = { succeeded: "paid", processing: "pending", requires_payment_method: "failed" };

/** @param {URLSearchParams} query */
async function probe(query) {
  const ids = ["session", "subscription", "invoice", "charge", "dispute", "customer"].map((name) => query.get(name));
  const { payment_status, ...fields } = (await pool.query(PROBE, ids)).rows[0];
  return { ...fields, order_status: ORDER_STATUSES[payment_status] };
}

serve({ "/probe": probe }, async (request, response) => {
  try {
    await sync.processWebhook(await buffer(request), String(request.headers["stripe-signature"]));
    response.end();
  } catch (error) {
    response.writeHead(400).end(String(error));
  }
});
