"""What every journey does."""

import re
import sys
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Page, expect

URL, SCREENSHOTS = sys.argv[1], Path(sys.argv[2])
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 720}
OFF_SCREEN = "all => all.filter(it => it.getBoundingClientRect().right > innerWidth).map(it => it.textContent)"
UNLABELLED = "all => all.filter(it => !it.labels.length && !it.ariaLabel).map(it => it.name)"


def shoot(page: Page, name: str) -> None:
    """Also checks what must hold on every page."""
    page.wait_for_load_state()
    assert page.title().endswith("Homeward"), page.title()
    assert page.locator("main img").count() == 0
    assert page.eval_on_selector_all("input:not([type=hidden]), select, textarea", UNLABELLED) == []
    text = page.locator("main").inner_text()
    jargon = re.search(r" --[a-z]|sighting\.|plan\.\w|tenant_id must|\b1 (dead letter|event|slot|message|row)s", text)
    assert not jargon, f"{name}: {jargon}"
    for size, suffix in [(PHONE, "-phone"), (DESKTOP, "")]:
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{name}{suffix} is too wide"
        assert page.eval_on_selector_all("td, dd, .badge, button, input", OFF_SCREEN) == [], f"{name}{suffix}"
        page.screenshot(path=SCREENSHOTS / f"{name}{suffix}.png", full_page=True)


def press(page: Page, name: str, role: str = "button") -> None:
    """Everything is done by keyboard."""
    control = page.get_by_role(role, name=name, exact=True).first
    expect(control).to_be_enabled()
    control.press("Enter")


def press_twice(page: Page, name: str) -> None:
    """As in a double click, the first request is sent, and the browser shows the answer to the second."""
    button = page.get_by_role("button", name=name, exact=True)
    button.evaluate("""button => {
        const body = new URLSearchParams(new FormData(button.form, button));
        fetch(location.href, {method: "POST", body, keepalive: true});
        button.click();
    }""")


def sees(page: Page, text: str | re.Pattern, where: str = "main") -> None:
    expect(page.locator(where).first).to_contain_text(text)


def sees_outcome(page: Page, text: str) -> None:
    """It is still there after a reload."""
    sees(page, text)
    page.reload()
    sees(page, text)
    expect(page.get_by_role("alert")).to_have_count(0)


def sees_fault(page: Page, label: str, value: str, fault: str) -> None:
    field = page.get_by_label(label).first
    expect(field).to_have_accessible_description(re.compile(fault))
    expect(field).to_have_value(value)


def lacks(page: Page, *names: str) -> None:
    page.wait_for_load_state()
    for name in names:
        assert page.locator("main, nav").locator("a, button").get_by_text(name, exact=True).count() == 0, name


def open_section(page: Page, name: str) -> None:
    press(page, name, "link")
    expect(page.locator("h1")).to_have_text(name)
    page.wait_for_load_state()


def visit(page: Page, path: str, **query: str) -> None:
    page.goto(f"{URL}{path}?{urlencode(query)}")
