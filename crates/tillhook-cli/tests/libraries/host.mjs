// What the two Node apps share: their settings, a Stripe client that reaches only the fake API, and a server.

import { createServer } from "node:http";
import Stripe from "stripe";

/** @param {string} name */
export function setting(name) {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set`);
  return value;
}

export const API_KEY = "sk_test_fake";

export const stripeClient = new Stripe(API_KEY, {
  host: "127.0.0.1",
  port: setting("STRIPE_API_PORT"),
  protocol: "http",
  telemetry: false,
});

/**
 * @typedef {(query: URLSearchParams) => Promise<object>} JsonRoute
 * @param {Record<string, JsonRoute>} routes The drill's own, by path.
 * @param {import("node:http").RequestListener} library Gets every other request.
 */
export function serve(routes, library) {
  const server = createServer(async (request, response) => {
    const url = new URL(request.url ?? "/", "http://127.0.0.1");
    const route = routes[url.pathname];
    if (!route) return library(request, response);
    try {
      response.end(JSON.stringify(await route(url.searchParams)));
    } catch (error) {
      response.writeHead(500).end(String(error));
    }
  });
  server.listen(0, "127.0.0.1", () => {
    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    console.log(`Listening on http://127.0.0.1:${port}`);
  });
}
