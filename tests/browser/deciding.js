// Stories in which a person decides.

import assert from "node:assert/strict";
import { decideElsewhere, press, see, sign } from "./steps.js";

/** @type {import("./play.js").Story} */
export async function confirmByKeyboard({ page, url }) {
  const { keyboard } = page;
  /** @param {string} text */
  async function tabTo(text) {
    for (let presses = 0; presses < 40; presses += 1) {
      await keyboard.press("Tab");
      const [focused, outline] = await page
        .locator(":focus")
        .evaluate((it) => [it.textContent, getComputedStyle(it).outlineStyle]);
      assert.notEqual(outline, "none", `the focus on ${focused} does not show`);
      if (focused === text) return;
    }
    assert.fail(`Tab never reaches ${text}`);
  }

  await page.goto(url);
  await see(page, "1 may already have happened");
  await keyboard.press("/");
  await keyboard.type("order-1\n");
  await see(page, "2 events for order-1");
  await tabTo("deliver › send");
  await keyboard.press("Enter");
  await see(page, "deliver › send may already have happened");
  await see(page, "1 event waits behind it");
  await tabTo("Confirm it happened");
  await keyboard.press("Enter");
  await keyboard.press("Escape");
  await page.locator("dialog").waitFor({ state: "detached" });
  // The focus is back on the button.
  await keyboard.press("Enter");
  await keyboard.type("ch_1");
  await tabTo("Add an output");
  await keyboard.press("Tab");
  await keyboard.type("it is in the dashboard");
  await keyboard.press("Tab");
  await keyboard.type("ada\n");
  await see(page, "deliver › send happened");
  await see(page, "ada confirmed that it happened");
}

/** @type {import("./play.js").Story} */
export async function correct({ page, url }) {
  await page.goto(`${url}#/queue`);
  await page.getByRole("link", { name: "deliver › send" }).click();
  await see(page, "no such currency");
  await press(page, "Correct");
  await page.getByLabel("currency").fill("EUR");
  await page.getByLabel("total").fill("ten");
  await sign(page, "a typing error", "ada");
  await see(page, "The value of total is not JSON");
  await page.getByLabel("total").fill("10.10");
  await sign(page, "a typing error");
  await see(page, "deliver › send happened");
  await see(page, "Corrected by");
  assert.deepEqual(await page.locator(".verdict > div > strong").allInnerTexts(), ["deliver › send happened"]);
}

/** @type {import("./play.js").Story} */
export async function replay({ page, url }) {
  await page.goto(`${url}#/queue`);
  await see(page, "61 held operations");
  assert.equal(await page.locator("main tbody tr").count(), 50);
  await page.getByRole("link", { name: "Next page" }).click();
  await page.getByRole("link", { name: "Next page" }).waitFor({ state: "detached" });
  assert.equal(await page.locator("main tbody tr").count(), 11);
  await press(page, "Replay…");
  await see(page, "60 will be acted on, and 1 left out");
  await see(page, "rejected (422)");
  assert.equal((await (await fetch(`${url}v1/status`)).json()).operations.held, 61, "a preview changes nothing");
  await sign(page, "the carrier is back", "ada");
  await see(page, "60 done, of 60 operations");
  await press(page, "Close");
  await see(page, /^1 held operation/);
}

/** @type {import("./play.js").Story} */
export async function staleThenRisky({ page, url, given: [key], expectRefusal }) {
  await page.goto(`${url}#/run?id=${key}`);
  await press(page, "Confirm it happened");
  await decideElsewhere(url, key, { action: "retry", accept_risk: true, reason: "I found nothing", actor: "grace" });
  expectRefusal(409);
  await sign(page, "I think so", "ada");
  await see(page, "It changed after you looked");
  await press(page, "Close");
  await see(page, "grace retried it");
  await see(page, "Attempt 2: outcome unknown");

  await press(page, "Retry");
  await sign(page, "it is not in the dashboard");
  assert.equal(await page.locator("dialog input[type=checkbox]:invalid:focus").count(), 1, "the risk must be accepted");
  await page.getByLabel("It may already have happened").check();
  await sign(page, "it is not in the dashboard");
  await see(page, "ada retried it Accepted the risk");
}

/** @type {import("./play.js").Story} */
export async function pauseAndResume({ page, url }) {
  await page.goto(`${url}#/targets`);
  await press(page, "Pause target api");
  await sign(page, "their maintenance", "ada");
  await see(page, /By ada, .*: their maintenance/);
  await page.getByRole("link", { name: "Overview" }).click();
  await see(page, "1 paused target");
  await page.getByRole("link", { name: "Targets" }).click();
  await press(page, "Resume target api");
  await sign(page, "it is over");
  await page.getByRole("button", { name: "Pause target api" }).waitFor();
  await page.getByRole("link", { name: "Decisions" }).click();
  await see(page, "it is over");
}
