"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import urllib.parse

import pytest
from pages import anchors_in, links_in
from tools import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def resolves(link, page):
    url = urllib.parse.urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / urllib.parse.unquote(url.path) if url.path else page
    if not url.fragment:
        return target.exists()
    return target.is_file() and url.fragment in anchors_in(target.read_text())


def broken_links(page):
    return [link for link in links_in(page.read_text()) if not resolves(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# 3-D `Secure`\n```sh\n# comment\n```\n[a](#3-d-secure) [b](page.md#comment) [`c`](gone.md)\n")
    assert broken_links(page) == ["page.md#comment", "gone.md"]
