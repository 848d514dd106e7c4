// Stories about who may see and act.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { press, see, sign, signIn } from "./steps.js";

/** @type {import("./play.js").Story} */
export async function tokensAndSecondPerson({ page, url, given: [key, viewer, ada, grace], expectRefusal }) {
  expectRefusal(401);
  page.on("request", (request) => assert(![viewer, ada, grace].some((token) => request.url().includes(token))));
  await page.goto(`${url}#/run?id=${key}`);
  await signIn(page, "not-a-token");
  await page.getByRole("alert").waitFor();

  await signIn(page, viewer);
  for (const [address, text] of [
    ["queue", "1 held operation"],
    ["targets", "Running"],
    ["shards", "Partition 0"],
    [`run?id=${key}`, "Attempt 1"],
  ]) {
    await page.goto(`${url}#/${address}`);
    await see(page, text);
    assert.equal(await page.locator("main button").count(), 0, `a viewer has a button on ${address}`);
  }
  await press(page, "Sign out");
  assert.equal(
    await page.evaluate(() => JSON.stringify([sessionStorage, localStorage, document.cookie])),
    '[{},{},""]',
  );

  await signIn(page, ada);
  await see(page, "Attempt 1");
  await page.reload();
  await press(page, "Correct");
  await page.getByLabel("currency").fill("EUR");
  await sign(page, "a typing error");
  await see(page, "ada asks to correct");
  assert.equal(await page.getByRole("button", { name: "Agree and carry out" }).count(), 0);
  await press(page, "Sign out");

  // She has only this workflow, so the group's status is not hers to see.
  expectRefusal(403);
  await signIn(page, grace);
  await see(page, 'currency = "EUR"');
  await press(page, "Agree and carry out");
  await sign(page, "I have checked it");
  await see(page, "deliver › send happened");
}

/** @type {import("./play.js").Story} */
export async function anotherOrigin({ page, url, given: [key] }) {
  const server = createServer((_, response) =>
    response.setHeader("content-type", "text/html").end("<title>Another site</title>"),
  );
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const other = await page.context().newPage();
  await other.goto(`http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}/`);
  const outcomes = await other.evaluate(
    async ([url, key]) => {
      const [resolve, body] = [
        `${url}v1/operations/${key}/resolve`,
        JSON.stringify({ action: "retry", accept_risk: true, reason: "x" }),
      ];
      /** @type {[string, RequestInit][]} */
      const requests = [
        [`${url}v1/operations`, {}],
        [resolve, { method: "POST", body, headers: { "content-type": "application/json" } }],
        // These need no preflight, so they do arrive.
        [resolve, { method: "POST", body, mode: "no-cors" }],
        [`${url}v1/pause`, { method: "POST", body: '{"target": "api", "reason": "x"}', mode: "no-cors" }],
      ];
      const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), { src: url }));
      await new Promise((loaded) => (frame.onload = loaded));
      return Promise.all(
        requests.map((request) =>
          fetch(...request).then(
            (reply) => reply.text(),
            () => "",
          ),
        ),
      );
    },
    [url, key],
  );
  assert.deepEqual(outcomes, ["", "", "", ""]);
  assert.deepEqual(
    other.frames().filter((frame) => frame.url().startsWith(url)),
    [],
    "it can be framed",
  );

  await page.goto(`${url}#/queue`);
  await see(page, "1 held operation");
}
