"""Signing in, and what each role is offered."""

from playwright.sync_api import Page, expect
from steps import lacks, open_section, press, press_twice, sees, shoot, visit


def one_use_address(page: Page, address: str) -> None:
    page.goto(address)
    press_twice(page, "Sign in")
    sees(page, "dev-operator", "header")
    press(page, "Sign out")
    sees(page, "Paste your token")
    page.go_back()
    page.go_back()
    sees(page, "signs in only once")
    shoot(page, "address-spent")


def sign_in(page: Page, token: str) -> None:
    visit(page, "/sign-in")
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")
    expect(page.locator("h1")).to_have_text("Overview")


def viewer(page: Page, token: str) -> None:
    sign_in(page, token)
    open_section(page, "Rebalance")
    sees(page, "Paused")
    lacks(page, "Plan", "Resume")
    shoot(page, "viewer")
    open_section(page, "Replays")
    lacks(page, "New replay")


def one_tenant(page: Page, token: str, key: str, order_id: str) -> None:
    sign_in(page, token)
    lacks(page, "Payments", "Replays")
    for text in [key, order_id]:
        visit(page, "/search", q=text)
        sees(page, "Found as")
    for section in ["Dead letters", "Unknown claims"]:
        open_section(page, section)
        expect(page.locator(".empty")).to_be_visible()
