"""The overview, rebalancing, outages and the audit log."""

import re

from playwright.sync_api import Page, expect
from steps import URL, open_section, press, press_twice, sees, sees_fault, sees_outcome, shoot, visit


def empty(page: Page) -> None:
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("Skip to the content")
    sees(page, "No calls in the last three minutes.")
    for section, text in [("Payments", "No payment or refund"), ("Dead letters", "No dead"), ("Replays", "No replays")]:
        open_section(page, section)
        sees(page, text)
    assert page.goto(f"{URL}/replays/nonsense").status == 400
    assert page.goto(f"{URL}/nowhere").status == 404
    shoot(page, "not-found")


def traffic(page: Page) -> None:
    # 41 orders, and one read of the paid one.
    sees(page, re.compile(r"OK \d+/s, 42 in all.*REPLAYED \d+/s, 1 in all"), "#calls")
    sees(page, re.compile(r"PARAMETER_MISMATCH \d+/s, 1 in all"), "#errors")
    sees(page, re.compile(r"healthy.*Router 127.0.0.1:\d+"), "#region-eu")
    shoot(page, "overview")


def rebalance(page: Page, hostile: str) -> None:
    overview = page.context.new_page()
    overview.goto(URL)
    picture = overview.locator(".slots path.c0")
    before = picture.get_attribute("d")

    open_section(page, "Rebalance")
    page.get_by_label("Weight of ap").fill("1,1")
    press(page, "Plan")
    sees_fault(page, "Weight of ap", "1,1", "must be a number")
    page.get_by_label("Weight of ap").fill("1.1")
    press(page, "Plan")
    sees(page, re.compile(r"euap\d+.*usap\d+"))
    page.get_by_label("Reason").fill(hostile)
    shoot(page, "plan")
    press_twice(page, "Go ahead")
    sees_outcome(page, "The weights are set.")
    sees(page, "Every slot is at its wanted home")
    expect(picture).not_to_have_attribute("d", before)
    overview.close()
    visit(page, "/audit", action="WEIGHTS")
    expect(page.locator("tbody tr")).to_contain_text([hostile])


def blocked_drain(page: Page) -> None:
    """The moves are paused, and region us is being drained and is down."""
    sees(page, "moves are paused")
    sees(page, re.compile("Down: us.*HOME_UNAVAILABLE.*retry with the same key"), "#outage")
    shoot(page, "outage")
    for section in ["Payments", "Dead letters", "Replays", "Audit log"]:
        open_section(page, section)
        sees(page, "Some may be missing: region us is unavailable")
    open_section(page, "Rebalance")
    sees(page, "unknown: us does not answer", "#progress")
    page.get_by_label("Weight of us").fill("1")
    press(page, "Plan")
    sees_fault(page, "Replace a rebalance", "true", "Tick this")
    shoot(page, "rebalance-blocked")

    page.goto(URL)
    page.context.set_offline(True)
    sees(page, "The console does not answer.", "#stale")
    page.context.set_offline(False)


def abort_drain(page: Page) -> None:
    """Region us is down, so the cluster cannot remember a request id, and the console must."""
    open_section(page, "Rebalance")
    press(page, "Abort")
    page.get_by_label("Reason").fill("see OPS-42")
    press_twice(page, "Go ahead")
    sees_outcome(page, "The rebalance is aborted.")
    kept = re.compile(r"region us keeps \d+ slots, where its weight of 0 gives it 0")
    sees(page, "Stopped before the end", "#progress h2")
    sees(page, kept, "#progress")
    shoot(page, "rebalance-aborted")
    open_section(page, "Overview")
    sees(page, kept)

    open_section(page, "Audit log")
    shoot(page, "audit")
    page.get_by_label("Action").fill("Abort")
    page.get_by_label("Since").fill("yesterday")
    press(page, "Search")
    sees_fault(page, "Since", "yesterday", "must be a time")
    page.get_by_label("Since").fill("1h")
    page.get_by_label("Words").fill("ops-42")
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_text([re.compile("ann.*rebalance.abort.*ok.*see OPS-42")])
    page.get_by_label("Result").select_option("failed")
    press(page, "Search")
    expect(page.locator(".empty")).to_be_visible()


def silent_router(page: Page) -> None:
    """That of eu is suspended, and that of us was stopped on purpose."""
    sees(page, re.compile("no router.*silent for"), "#region-eu")
    sees(page, "Callers that use it get no answer")
    sees(page, re.compile("no router.*stopped"), "#region-us")
    shoot(page, "silent-router")
