"""Finding orders, and settling payments and claims."""

import re

from playwright.sync_api import Page, expect
from steps import open_section, press, press_twice, sees, sees_fault, sees_outcome, shoot, visit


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
    shoot(page, "search")
    for text, advice in [(order_id[:30], "cut off: it has 30 of 36"), (f"{order_id[:24]}{'0' * 12}", "No order has")]:
        visit(page, "/search", q=text)
        sees(page, advice)
    for text, reading in [(intent, "a provider reference"), (hostile, "a customer")]:
        visit(page, "/search", q=text, tenant="acme")
        sees(page, f"Found as {reading}")
    shoot(page, "customer")
    page.locator("td a").press("Enter")
    sees(page, "Homeward took no payment", "#money")


def refunded_order(page: Page, order_id: str, refund_key: str, shared_key: str) -> None:
    visit(page, "/search", q=shared_key, tenant="acme")
    sees(page, "the key of a command on several orders")
    expect(page.locator("td a")).to_have_count(2)
    visit(page, "/search", q=refund_key, tenant="acme")
    sees(page, "Found as the key of a command")
    press(page, order_id, "link")
    expect(page.locator("h1")).to_have_text("Order")
    sees(page, re.compile("Total9.00 USD.*Charged9.00 USD.*Refunded2.50 USD.*less refunds6.50 USD"), "#money")
    sees(page, "2.00 USDsucceededdented", "#refunds")
    shoot(page, "order")
    press(page, "Look now")
    sees_outcome(page, "The provider had no news.")


def settle_payment(page: Page, intent: str) -> None:
    open_section(page, "Payments")
    sees(page, "9.00 USD")
    shoot(page, "payments")
    page.locator("td a").press("Enter")
    page.get_by_label("Canceled").press("Space")
    page.get_by_label("The intent that you looked at").fill("pi_other")
    page.get_by_label("Evidence").fill("Ticket-9")
    press(page, "Review")
    press(page, "Record")
    sees_fault(page, "The intent that you looked at", "pi_other", "is not this order's")
    expect(page.get_by_label("Evidence")).to_have_value("Ticket-9")
    expect(page.get_by_label("Canceled")).to_be_checked()
    shoot(page, "payment-refused")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Are you sure?")
    page.go_forward()

    page.get_by_label("The intent that you looked at").fill(intent)
    press(page, "Review")
    press(page, "Record")
    sees_fault(page, "Fail the order, or its refund", "true", "Tick this to go ahead")
    page.get_by_label("Succeeded").press("Space")
    press(page, "Review")
    sees(page, re.compile("as confirmed and charged.*acme.*9.00 USD.*recorded unchecked"))
    shoot(page, "payment-review")
    press_twice(page, "Record")
    sees_outcome(page, "The command is now succeeded")
    sees(page, "so this was recorded unchecked")
    sees(page, "Ticket-9 (unchecked", "#timeline")
    shoot(page, "payment-recorded")
    visit(page, "/audit", text="TICKET-9", result="ok")
    expect(page.locator("tbody tr")).to_contain_text(["(unchecked"])
    page.locator("td a").press("Enter")
    sees(page, "9.00 USD", "#money")


def settle_claim(page: Page, hostile: str) -> None:
    open_section(page, "Payments")
    open_section(page, "Unknown claims")
    sees(page, hostile)
    shoot(page, "claims")
    press(page, "payout-1", "link")
    page.get_by_label("The result that retries get").fill("paid\nin full")
    page.get_by_label("HTTP status").fill("99")
    page.get_by_label("Reason").first.fill("ticket-10")
    press(page, "Review")
    sees_fault(page, "HTTP status", "99", "must be from 200 to 599")
    expect(page.get_by_label("Reason").last).to_be_empty()
    shoot(page, "claim")
    page.get_by_label("HTTP status").fill("")
    press(page, "Review")
    sees(page, "It is not JSON")
    shoot(page, "claim-review")
    press_twice(page, "Record")
    sees_outcome(page, "Recorded for the key payout-1")
    open_section(page, "Audit log")
    expect(page.get_by_role("row").filter(has_text="claim.resolve")).to_contain_text(["ticket-10"])
