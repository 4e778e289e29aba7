// What a person does in the dashboard. `browser.rs` prepares the server and names the scenario.
// With TILLHOOK_TEST_SCREENSHOTS set to a folder, the tour saves a picture of every page there.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

/** @type {{url: string, token: string, email: string, markup: string, empty: string}} */
const given = JSON.parse(process.argv[3]);
const executablePath = process.env.TILLHOOK_TEST_CHROMIUM;
assert(executablePath, "set TILLHOOK_TEST_CHROMIUM to Chromium's path, or run scripts/test");
const browser = await chromium.launch({
  executablePath,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});

/** @type {string[]} */
const faults = [];

/**
 * A page that notes broken scripts, breaches of the policy, requests to other hosts and leaks of the token.
 * @returns {Promise<Page>}
 */
async function newPage(javaScriptEnabled = true) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, javaScriptEnabled });
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().includes("status of 40")) faults.push(message.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).hostname !== "127.0.0.1") faults.push(`asked for ${request.url()}`);
    if (request.headers().referer?.includes(given.token)) faults.push(`sent the token to ${request.url()}`);
  });
  return page;
}

/**
 * @param {Page} page
 * @param {string} where The selector of what should show the markup as text.
 * @param {string} text
 */
async function expectText(page, where, text = given.markup) {
  await page.locator(where).filter({ hasText: text }).first().waitFor();
  assert.equal(await page.locator("#made, main img, body script, [onerror]").count(), 0);
  assert.notEqual(await page.title(), "ran");
}

/** All by keyboard, up to the retry. */
async function mend() {
  const page = await newPage();
  await page.goto(given.url);
  await page.getByLabel("Admin token").fill("a wrong token");
  await page.keyboard.press("Enter");
  await page.getByText("That is not the admin token.").waitFor();
  await page.getByLabel("Admin token").fill(given.token);
  await page.keyboard.press("Enter");
  await page.waitForURL("**/overview");
  assert.equal(await page.evaluate(() => document.cookie), "");

  await page.keyboard.press("/");
  await page.keyboard.type(given.email);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Stuck: shop never accepted order.paid" }).waitFor();
  assert.deepEqual(await page.locator(".timeline .kind").allTextContents(), [
    "checkout.session.completed",
    "order.paid",
  ]);
  await expectText(page, ".verdict samp");
  await expectText(page, ".object dd", `${given.markup}: ${given.markup}`);
  await page.locator("summary", { hasText: "dead" }).press("Enter");
  await expectText(page, "details[open] samp");

  const timeline = page.url();
  for (const [link, where, text] of [
    ["checkout.session.completed", ".json", JSON.stringify(given.markup)],
    ["order.paid", ".json", JSON.stringify(given.markup)],
    ["Last attempt", ".attempt pre", given.markup],
    ["Deliveries", "td samp", given.markup],
    ["Facts", "td", given.markup],
  ]) {
    await page.getByRole("link", { name: link }).click();
    await expectText(page, where, text);
    await page.goto(timeline);
  }

  await page.getByLabel("Search").fill(given.markup);
  await page.keyboard.press("Enter");
  await expectText(page, "h1");
  await page.getByRole("button", { name: "Retry now" }).press("Enter");
  await page.getByRole("heading", { name: "Delivered: shop accepted order.paid" }).waitFor();

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.waitForURL("**/sign-in");
  await page.goto(timeline);
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
}

async function tour() {
  const page = await newPage();
  const folder = process.env.TILLHOOK_TEST_SCREENSHOTS;
  /** @param {string} name */
  const look = async (name) => {
    for (const [look, width] of /** @type {const} */ ([
      ["light", 1280],
      ["dark", 1280],
      ["phone", 360],
    ])) {
      await page.emulateMedia({ colorScheme: look === "dark" ? "dark" : "light" });
      await page.setViewportSize({ width, height: 640 });
      if (folder) await page.screenshot({ path: `${folder}/${name}-${look}.png`, fullPage: true });
      const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
      assert(overflow <= 0, `${name} is ${overflow} pixels too wide at ${width}`);
    }
  };

  await page.goto(given.empty);
  await look("sign-in");
  await page.goto(`${given.empty}/?token=${given.token}`);
  assert.equal(page.url(), `${given.empty}/overview`);
  await page.getByRole("heading", { name: "No event has arrived yet" }).waitFor();
  await look("empty");

  await page.goto(`${given.url}/?token=${given.token}`);
  await look("overview");
  for (const [name, address, link, linked] of [
    ["stuck", "search?q=buyer5@example.com", "Last attempt", "delivery"],
    ["customer", "search?q=order-1011", "order.paid", "fact"],
    ["outage", "search?q=order-1055", "checkout.session.completed", "event"],
    ["unknown", "search?q=order-1", "See the rejections", "rejections"],
    ["subscriber", "search?q=user-31", "Plan, credits and invoices", "user"],
    ["confirm", "bulk?verb=retry&state=dead", "Back to the list", "dead"],
    ["waiting", "deliveries?state=waiting", "Events", "events"],
    ["facts", "facts", "Disputes", "disputes"],
  ]) {
    await page.goto(`${given.url}/${address}`);
    await look(name);
    await page.goto(
      new URL(String(await page.getByRole("link", { name: link }).first().getAttribute("href")), page.url()).href,
    );
    await look(linked);
  }
}

/** How long each action takes to reach the server, in milliseconds. */
const LATENCY = 200;

/**
 * A signed-in page on a slow network.
 * @param {string} address
 * @returns {Promise<Page>}
 */
async function slowPage(address, javaScriptEnabled = true) {
  const page = await newPage(javaScriptEnabled);
  await page.goto(`${given.url}/?token=${given.token}`);
  await page.goto(`${given.url}/${address}`);
  await page.route("**/*", async (route) => {
    if (route.request().method() === "POST") await new Promise((resolve) => setTimeout(resolve, LATENCY));
    await route.continue().catch(() => {});
  });
  return page;
}

/**
 * Presses a button, and waits for the page that it leads to.
 * @param {Page} page
 * @param {() => Promise<void>} press
 * @returns {Promise<string>} What that page says was done.
 */
async function act(page, press) {
  await Promise.all([page.waitForEvent("load"), press()]);
  return String(await page.getByRole("status").textContent());
}

/**
 * A double-click whose second half comes after the next page has loaded, as it does on a quick network.
 * @param {Page} page
 * @param {import("playwright-core").Locator} button
 * @param {import("playwright-core").Locator} successor The button that takes its place.
 * @returns {Promise<string>}
 */
async function doubleClick(page, button, successor) {
  const said = await act(page, () => button.click());
  await successor.hover();
  await page.evaluate(() => addEventListener("submit", () => document.body.setAttribute("data-submitted", "")));
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  assert.equal(await page.locator("body:not([data-submitted])").count(), 1);
  return said;
}

/** Each press has one effect, which `browser.rs` counts. */
async function click() {
  const page = await slowPage("deliveries?state=dead&since=2020-01-01T00:00");
  for (const [name, said] of [
    ["Dismiss", "Dismissed 1 delivery. A retry undoes this."],
    ["Retry", "Put 1 delivery back to wait. Nothing goes to a paused destination until it is resumed."],
  ]) {
    const button = page.getByRole("button", { name, exact: true }).nth(20);
    await button.scrollIntoViewIfNeeded();
    const top = await page.evaluate(() => scrollY);
    assert(top > 0);
    await act(page, () => button.click());
    assert.equal(await page.evaluate(() => scrollY), top);
    assert.equal(await doubleClick(page, button, button), said);
  }

  await page.getByLabel("Type").fill("invoice.sent");
  await page.getByRole("button", { name: "Dismiss all…" }).click();
  await act(page, () => page.getByRole("button", { name: "Dismiss 1 dead delivery" }).click());

  await page.goto(`${given.url}/overview`);
  const card = page.locator(".destination").first();
  await doubleClick(page, card.getByRole("button", { name: "Resume" }), card.getByRole("button", { name: "Pause" }));
  // The page has moved, so the second half may as well land on a link.
  await card.getByRole("link", { name: "skipped" }).hover();
  await page.evaluate(() => addEventListener("click", (event) => (document.title = String(event.defaultPrevented))));
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  assert.equal(await page.title(), "true");

  // Without the script, both halves of a double-click are sent.
  const browsers = [await slowPage("delivery?id=1", false), await slowPage("delivery?id=1")];
  const [first, second] = browsers.map((one) => one.getByRole("button", { name: "Send again" }));
  await act(browsers[0], () => first.dblclick());
  assert.match(await act(browsers[1], () => second.click()), /sent already/);
}

async function fetchMissed() {
  const page = await slowPage("search?q=order-1");
  await page.getByRole("heading", { name: "Nothing about this has reached tillhook" }).waitFor();
  await page.getByRole("button", { name: "Fetch missed events" }).dblclick();
  await page.mouse.move(0, 0);
  await page.getByRole("heading", { name: "Delivered: shop accepted order.paid" }).waitFor();
}

async function grant() {
  const page = await slowPage("search?q=newcomer");
  await page.getByRole("link", { name: "their page" }).click();
  await page.getByLabel("For how many days").fill("30");
  await page.getByLabel("Why").fill(given.markup);
  assert.match(await act(page, () => page.getByRole("button", { name: "Grant" }).dblclick()), /^Granted/);
  await expectText(page, "td");
  await page.getByRole("heading", { name: "newcomer has access pro" }).waitFor();
  await act(page, () => page.getByRole("button", { name: "Revoke" }).click());
  await page.getByRole("heading", { name: "newcomer has no access" }).waitFor();
}

/** @type {Record<string, () => Promise<void>>} */
const scenarios = { mend, tour, click, fetchMissed, grant };
try {
  await scenarios[process.argv[2]]();
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
