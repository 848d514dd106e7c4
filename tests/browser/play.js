// node play.js STORY URL [ARGUMENT…]: tests/system/console.rs sets the scene, and counts at the receiver afterwards.

import assert from "node:assert/strict";
import { launch, watchedPage } from "./browser.js";
import * as deciding from "./deciding.js";
import * as guarding from "./guarding.js";
import * as looking from "./looking.js";

/**
 * @typedef {object} Stage
 * @property {import("playwright-core").Page} page
 * @property {string} url The console's, with its last slash.
 * @property {string[]} given
 * @property {(status: number) => void} expectRefusal Chromium logs each refused request as an error.
 */
/** @typedef {(stage: Stage) => Promise<void>} Story */

const [name, url, ...given] = process.argv.slice(2);
/** @type {Record<string, Story>} */
const stories = { ...deciding, ...guarding, ...looking };
const browser = await launch();
const { page, faults } = await watchedPage(browser, url);
/** @type {number[]} */
const refusals = [];
try {
  await stories[name]({ page, url, given, expectRefusal: (status) => refusals.push(status) });
  assert.deepEqual(
    faults.filter((fault) => !refusals.some((status) => fault.includes(`status of ${status}`))),
    [],
  );
} catch (error) {
  console.error(faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
