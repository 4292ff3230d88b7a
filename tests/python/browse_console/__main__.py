"""Uses the console in headless Chromium, and saves screenshots of every page at desktop and phone width.

Usage: browse_console URL SCREENSHOTS. Each line of standard input is a journey's name and its facts, as a JSON list, and
is answered with a line once the journey is over. tests/integration/console.rs prepares the cluster between journeys.
"""

import json
import shutil
import sys

import access
import cluster
import messages
import orders
from playwright.sync_api import expect, sync_playwright
from steps import DESKTOP, SCREENSHOTS, URL

PATIENCE_MS = 90_000


def main() -> None:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is missing; scripts/test installs it"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing.
        flags = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        context = playwright.chromium.launch(executable_path=chromium, args=flags).new_context(viewport=DESKTOP)
        context.set_default_timeout(PATIENCE_MS)
        faults = []
        context.on("request", lambda request: request.url.startswith(URL) or faults.append(request.url))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page = context.new_page()
        journeys = vars(access) | vars(cluster) | vars(messages) | vars(orders)
        for line in sys.stdin:
            name, *facts = json.loads(line)
            try:
                page.goto(URL)
                journeys[name](page, *facts)
            except Exception:
                page.screenshot(path=SCREENSHOTS / f"failure-{name}.png", full_page=True)
                raise
            assert faults == []
            # A live page would go on polling while the cluster is prepared.
            page.goto("about:blank")
            print("done", flush=True)


if __name__ == "__main__":
    main()
