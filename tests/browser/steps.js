// What several stories do.

import assert from "node:assert/strict";

/** @typedef {import("playwright-core").Page} Page */

/** A pointer left on a button or a row would keep a refresh waiting. @param {import("playwright-core").Locator} button */
async function clickAndLeave(button) {
  await button.click();
  await button.page().mouse.move(0, 0);
}

/** @type {(page: Page, name: string) => Promise<void>} */
export const press = (page, name) => clickAndLeave(page.getByRole("button", { name, exact: true }));

/** @type {(page: Page, text: string | RegExp) => Promise<void>} */
export const see = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();

/** Fills in the open dialog and sends it. @type {(page: Page, reason: string, name?: string) => Promise<void>} */
export async function sign(page, reason, name) {
  await page.getByLabel("Reason").fill(reason);
  if (name) await page.getByLabel("Your name").fill(name);
  await clickAndLeave(page.locator("dialog footer button").last());
}

/** @type {(page: Page, token: string) => Promise<void>} */
export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await press(page, "Sign in");
}

/** @type {(url: string, key: string, decision: object) => Promise<void>} */
export async function decideElsewhere(url, key, decision) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(decision) };
  const response = await fetch(`${url}v1/operations/${key}/resolve`, request);
  assert(response.ok, await response.text());
}
