// Chromium, signed in by the link that `stipend console` prints.
import { execFileSync } from "node:child_process";
import { env } from "node:process";

import { chromium } from "playwright-core";

export const browser = await chromium.launch({ executablePath: env.CHROMIUM, args: ["--disable-gpu"] });
export const link = execFileSync(env.STIPEND, ["console"], { encoding: "utf8" }).trim();
export const page = await browser.newPage({ viewport: { width: 1360, height: 860 }, deviceScaleFactor: 1.5 });

/** Errors of the page's own, and whatever its policy has blocked. */
export const errors = [];
page.on("pageerror", (error) => errors.push(String(error)));
page.on("console", (message) => message.type() === "error" && !message.text().startsWith("Failed to load resource") && errors.push(message.text()));
page.setDefaultTimeout(20_000);

/** Saves the page, light and dark, beside the report. */
export async function shoot(name) {
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.locator(`html[data-theme=${colorScheme}]`).waitFor();
    await page.screenshot({ path: `${env.SHOTS}/${name}-${colorScheme}.png`, fullPage: true, animations: "disabled" });
  }
}

export const stateIs = (state) => page.getByRole("status", { name: "State" }).getByText(state).waitFor({ timeout: 120_000 });
