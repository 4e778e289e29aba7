import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { TestServer } from "tillhook/testing";
import { billing } from "./billing.mjs";

test("a paid order is shipped", async (t) => {
  const server = await TestServer.start({ facts: billing });
  t.after(() => server.stop());

  const [fact] = await server.run("send", "checkout.session.completed", "--set", "client_reference_id=7");
  assert.equal(await readFile(`to-ship/${fact.id}.txt`, "utf8"), "Ship order 7\n");
});
