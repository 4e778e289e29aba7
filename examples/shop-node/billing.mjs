// What the shop does once an order is paid. docs/shop.md explains it.

import { mkdir, writeFile } from "node:fs/promises";
import { createHandler } from "tillhook";

export const billing = createHandler({
  "order.paid": async ({ id, data }) => {
    await mkdir("to-ship", { recursive: true });
    // The file is named after the fact, so a repeat makes no second one.
    await writeFile(`to-ship/${id}.txt`, `Ship order ${data.reference}\n`);
  },
});
