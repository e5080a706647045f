"""A real browser, for tests and benchmarks."""

from playwright.sync_api import expect

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def log_in(page, ui):
    page.goto(ui.url)
    sign_in(page, ui)
    expect(page.get_by_role("link", name="Kernels")).to_be_visible(timeout=90_000)


def sign_in(page, ui, user="admin"):
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(ui.passwords[user])
    page.get_by_role("button", name="Sign in").click()
