"""Uses the console in headless Chromium, and saves a screenshot of every page.

Usage: browse_console.py URL SCREENSHOTS JOURNEY [FACT...]. tests/integration/console.rs prepares the cluster.
"""

import re
import shutil
import sys
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Page, expect, sync_playwright

PATIENCE_MS = 90_000
url, screenshots, journey, *facts = sys.argv[1:]


def shoot(page: Page, name: str) -> None:
    assert page.title().endswith("Homeward"), page.title()
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{name} is too wide"
    unlabelled = "e => e.filter(i => !i.labels.length && !i.ariaLabel).map(i => i.name)"
    assert page.eval_on_selector_all("input:not([type=hidden]), select, textarea", unlabelled) == []
    page.screenshot(path=Path(screenshots) / f"{name}.png", full_page=True)


def press(page: Page, name: str, role: str = "button") -> None:
    """Everything is done by keyboard."""
    control = page.get_by_role(role, name=name, exact=True).first
    expect(control).to_be_enabled()
    control.press("Enter")


def sees(page: Page, text: str | re.Pattern, where: str = "main") -> None:
    expect(page.locator(where)).to_contain_text(text)


def open_section(page: Page, name: str) -> None:
    press(page, name, "link")
    expect(page.locator("h1")).to_have_text(name)
    page.wait_for_load_state()


def empty(page: Page) -> None:
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("Skip to the content")
    sees(page, "No calls in the last three minutes.")
    for section, text in [("Payments", "No payment or refund"), ("Dead letters", "No dead"), ("Replays", "No replays")]:
        open_section(page, section)
        sees(page, text)
    shoot(page, "empty")
    assert page.goto(f"{url}/replays/nonsense").status == 400
    assert page.goto(f"{url}/nowhere").status == 404
    shoot(page, "not-found")


def work(page: Page, hostile: str, order_id: str, intent: str) -> None:
    # 41 orders, and one read of the paid one.
    sees(page, re.compile(r"OK \d+/s, 42 in all.*REPLAYED \d+/s, 1 in all"), "#calls")
    sees(page, re.compile(r"PARAMETER_MISMATCH \d+/s, 1 in all"), "#errors")
    shoot(page, "overview")
    search(page, hostile, order_id, intent)
    settle_payment(page, intent)
    triage(page)
    replay(page)
    rebalance(page, hostile)
    open_section(page, "Audit log")
    expect(page.get_by_role("row").filter(has_text=hostile)).to_contain_text("ap=1.1")
    expect(page.get_by_role("row").filter(has_text="replay.approve").first).to_contain_text("bob")
    shoot(page, "audit")


def search(page: Page, hostile: str, order_id: str, intent: str) -> None:
    for text, reading in [(hostile, "a key"), (hostile * 2, "a reference"), (order_id, "an order id")]:
        open_section(page, "Replays")
        page.keyboard.press("/")
        page.keyboard.insert_text(text)
        page.keyboard.press("Enter")
        if text != order_id:
            expect(page.get_by_label("Tenant")).to_be_focused()
            page.keyboard.type("acme\n")
        sees(page, f"Found as {reading}")
        sees(page, order_id)
        expect(page.locator("dd", has_text=hostile)).to_have_count(2)
    shoot(page, "timeline")
    for text, reading in [(intent, "a provider reference"), (hostile, "a customer")]:
        page.goto(f"{url}/search?{urlencode({'q': text, 'tenant': 'acme'})}")
        sees(page, f"Found as {reading}")
    shoot(page, "customer")
    page.locator("td a").press("Enter")
    sees(page, "Found as an order id")


def settle_payment(page: Page, intent: str) -> None:
    open_section(page, "Payments")
    sees(page, "9.00 USD")
    shoot(page, "payments")
    page.locator("td a").press("Enter")
    sees(page, "Record what you saw")
    shoot(page, "payment")
    page.get_by_label("Succeeded").press("Space")
    page.get_by_label("The intent that you looked at").fill(intent)
    page.get_by_label("Evidence").fill("ticket-9")
    press(page, "Review")
    sees(page, "as confirmed and charged")
    shoot(page, "payment-review")
    press(page, "Record")
    sees(page, "The command is now succeeded")


def settle_claim(page: Page, hostile: str) -> None:
    open_section(page, "Payments")
    open_section(page, "Unknown claims")
    sees(page, hostile)
    shoot(page, "claims")
    press(page, "payout-1", "link")
    page.get_by_label("The result that retries get").fill("paid\nin full")
    page.get_by_label("Reason").first.fill("ticket-10")
    shoot(page, "claim")
    press(page, "Review")
    sees(page, "It is not JSON")
    shoot(page, "claim-review")
    press(page, "Record")
    sees(page, "Recorded for the key payout-1")
    open_section(page, "Audit log")
    expect(page.get_by_role("row").filter(has_text="claim.resolve")).to_contain_text("ticket-10")


def triage(page: Page) -> None:
    open_section(page, "Subscriptions")
    sees(page, re.compile(r"sample.*ok.*40created"))
    shoot(page, "subscriptions")
    open_section(page, "Dead letters")
    sees(page, "40HTTP 400poison")
    shoot(page, "dead-letters")
    page.locator("td a:has(time)").first.press("Enter")
    expect(page.get_by_label("Payload")).to_have_value(re.compile("^{.*homeward.order.created"))
    shoot(page, "dead-letter")
    page.get_by_label("Payload").fill(page.get_by_label("Payload").input_value().replace("tea", "chai"))
    page.get_by_label("Reason").first.fill("another SKU")
    press(page, "Save as a repair")
    sees(page, "repairs")
    page.get_by_label("Reason").last.fill("not wanted")
    press(page, "Discard for good")
    sees(page, "39HTTP 400poison")


def replay(page: Page) -> None:
    press(page, "Replay these", "link")
    expect(page.get_by_label("Cause")).to_have_value("HTTP 400")
    page.get_by_label("Messages a second").fill("1")
    page.get_by_label("Sample size").fill("1")
    page.get_by_label("Reason").fill("the consumer is fixed")
    shoot(page, "new-replay")
    press(page, "Preview")
    sees(page, "39 dead letters")
    shoot(page, "replay-preview")
    press(page, "Propose")
    sees(page, "Someone other than ann")
    sees(page, "39HTTP 400poison", "#replay")
    batch = page.url
    press(page, "Approve")
    sees(page, "someone other than its author")
    shoot(page, "refused")

    page.goto(f"{url}/sign-in?next={batch.removeprefix(url)}")
    shoot(page, "sign-in")
    page.get_by_label("Name").fill("bob")
    press(page, "Sign in")
    press(page, "Approve")
    press(page, "Pause")
    sees(page, "paused", "#replay h2")
    shoot(page, "replay")
    page.get_by_label("Messages a second").fill("500")
    press(page, "Set the rate")
    sees(page, "500 a second")
    press(page, "Resume")
    sees(page, "done39 of 39", "#replay h2")
    open_section(page, "Replays")
    shoot(page, "replays")


def rebalance(page: Page, hostile: str) -> None:
    overview = page.context.new_page()
    overview.goto(url)
    picture = overview.locator(".slots path.c0")
    before = picture.get_attribute("d")

    open_section(page, "Rebalance")
    page.get_by_label("Weight of ap").fill("1.1")
    press(page, "Plan")
    sees(page, re.compile(r"euap\d+.*usap\d+"))
    page.get_by_label("Reason").fill(hostile)
    shoot(page, "plan")
    press(page, "Go ahead")
    sees(page, "Every slot is at its wanted home")
    shoot(page, "rebalance")
    expect(picture).not_to_have_attribute("d", before)


def outage(page: Page) -> None:
    sees(page, "Down: us.", "#outage")
    shoot(page, "outage")
    for section in ["Payments", "Dead letters", "Replays", "Audit log"]:
        open_section(page, section)
        sees(page, "Some may be missing: region us is unavailable")
    shoot(page, "outage-audit")
    open_section(page, "Rebalance")
    page.get_by_label("Weight of us").fill("0")
    press(page, "Plan")
    expect(page.get_by_role("alert")).to_contain_text("region us")

    page.goto(url)
    page.context.set_offline(True)
    sees(page, "The console does not answer.", "#stale")


def main() -> None:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is missing; scripts/test installs it"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing.
        flags = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        context = playwright.chromium.launch(executable_path=chromium, args=flags).new_context()
        context.set_default_timeout(PATIENCE_MS)
        faults = []
        context.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page = context.new_page()
        page.goto(url)
        try:
            {"empty": empty, "work": work, "claim": settle_claim, "outage": outage}[journey](page, *facts)
        except Exception:
            page.screenshot(path=Path(screenshots) / "failure.png", full_page=True)
            raise
        assert faults == []


if __name__ == "__main__":
    main()
