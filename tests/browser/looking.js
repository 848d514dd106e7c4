// Stories about what the pages show.

import assert from "node:assert/strict";
import { decideElsewhere, press, see, sign } from "./steps.js";

/** @type {import("./play.js").Story} */
export async function markupAtPhoneWidth({ page, url, given: [key, markup] }) {
  /** @param {string} where */
  async function check(where) {
    assert.equal(
      await page.locator("img[src=x], marquee, body script").count(),
      0,
      `markup became elements on ${where}`,
    );
    const scrolling = await page.evaluate(() =>
      [...document.querySelectorAll("html, dialog, dialog .content")]
        .filter((it) => it.scrollWidth > it.clientWidth)
        .map((it) => it.tagName),
    );
    assert.deepEqual(scrolling, [], `${where} scrolls sideways`);
  }

  await page.setViewportSize({ width: 375, height: 700 });
  await page.goto(`${url}#/run?id=${key}`);
  await press(page, "Assign");
  await page.getByLabel("New owner").fill(`owner ${markup}`);
  await check("a dialog");
  await sign(page, `reason ${markup}`, `actor ${markup}`);
  await page.getByText("Headers").click();
  for (const place of ["key", "payload", "header", "response", "owner", "reason", "actor"])
    await see(page, `${place} ${markup}`);
  await check("a run");

  for (const [address, text] of [
    ["overview", "Duplicates prevented"],
    [`search?id=${encodeURIComponent(`key ${markup}`)}`, `1 event for key ${markup}`],
    [`search?id=${encodeURIComponent(`key ${markup}`)}&until=1d`, `0 events for key ${markup}`],
    ["targets", "Running"],
    ["shards", "Partition 0"],
    ["decisions", `reason ${markup}`],
    ["queue", `owner ${markup}`],
  ]) {
    await page.goto(`${url}#/${address}`);
    await see(page, text);
    await check(address);
  }
  await press(page, "Replay…");
  await see(page, "1 will be acted on");
  await check("a preview");
}

/** @type {import("./play.js").Story} */
export async function liveRefresh({ page, url, given: [first], expectRefusal }) {
  // As a proxy would, under a prefix.
  const prefixed = `${url}behind/a/proxy/`;
  let trouble = "";
  await page.route("**/*", async (route) => {
    assert(route.request().url().startsWith(prefixed), route.request().url());
    if (trouble === "down") return route.fulfill({ status: 502, body: "Bad gateway" });
    const response = await route.fetch({ url: route.request().url().replace(prefixed, url) });
    const isPartial = trouble === "partial" && route.request().url().includes("/v1/");
    await route.fulfill({
      response,
      json: isPartial ? { ...(await response.json()), unreachable: ["no answer for orders-1"] } : undefined,
    });
  });
  await page.clock.install();
  /** @param {string} text */
  async function refreshUntil(text) {
    for (let turns = 0; !(await page.getByText(text).first().isVisible()); turns += 1) {
      assert(turns < 2000, `no refresh shows ${text}`);
      await page.clock.runFor(500);
    }
  }

  await page.goto(`${prefixed}#/queue`);
  const last = page.locator("main tbody tr").nth(1);
  await last.getByRole("link").focus();
  await last.hover();
  const place = await last.boundingBox();
  await decideElsewhere(url, first, { action: "cancel", reason: "it was a test order" });
  await refreshUntil("This page has changed");
  assert.deepEqual(await last.boundingBox(), place);
  await page.mouse.move(0, 0);
  await refreshUntil("1 held operation");
  assert.equal(await page.locator("main tbody a:focus").count(), 1, "the refresh took the focus");

  trouble = "partial";
  await refreshUntil("no answer for orders-1");
  trouble = "down";
  expectRefusal(502);
  await refreshUntil("Not up to date");
  await see(page, "1 held operation");
  await page.unrouteAll({ behavior: "ignoreErrors" });
}
