// A small shop: a checkout, a success page and a route for facts. See docs/shop.md.

import { randomUUID } from "node:crypto";
import express from "express";
import Stripe from "stripe";
import { Client } from "tillhook";
import { billing } from "./billing.mjs";

const tillhook = new Client();
const app = express();

app.post("/billing", billing.express);

app.post("/buy", async (request, response) => {
  const stripe = new Stripe(process.env.STRIPE_SECRET_KEY ?? "");
  const session = await stripe.checkout.sessions.create({
    mode: "payment",
    line_items: [{ quantity: 1, price_data: { currency: "usd", unit_amount: 2000, product_data: { name: "Mug" } } }],
    client_reference_id: randomUUID(), // Your own number for the order.
    success_url: `${request.protocol}://${request.host}/thanks?session={CHECKOUT_SESSION_ID}`,
  });
  response.redirect(303, String(session.url));
});

app.get("/thanks", async (request, response) => {
  const order = await tillhook.order(String(request.query.session), { waitSeconds: 5 });
  const text = order?.status === "paid" ? `Order ${order.reference} is paid.` : "We haven't had your payment yet.";
  response.type("text").send(`${text}\n`);
});

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", (error) => {
  if (error) throw error;
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`Listening on http://127.0.0.1:${port}`);
});
