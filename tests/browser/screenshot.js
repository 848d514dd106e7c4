// node tests/browser/screenshot.js [ONCEBOX]: retakes docs/images/console.png from `oncebox demo --keep`.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { launch, watchedPage } from "./browser.js";
import { see } from "./steps.js";

/** @param {string} path */
const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

const demo = spawn(process.argv[2] ?? inRepository("target/debug/oncebox"), ["demo", "--keep"], {
  stdio: ["ignore", "pipe", "inherit"],
});
process.on("exit", () => demo.kill());
let url = "";
for await (const line of createInterface(demo.stdout)) {
  url = /The console: +(\S+)/.exec(line)?.[1] ?? url;
  if (line.startsWith("Ctrl-C")) break;
}

const browser = await launch();
const { page } = await watchedPage(browser, url);
await page.setViewportSize({ width: 1280, height: 850 });
await page.goto(`${url}#/search?id=2001`);
await page.getByRole("link", { name: "card-payment › charge" }).click();
await see(page, /If it is there/);
await page.mouse.move(0, 0);
await page.screenshot({ path: inRepository("docs/images/console.png") });
await browser.close();
process.exit();
