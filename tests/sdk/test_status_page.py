"""The status page, in headless Chromium from PATH or $CHROMIUM."""

import os
import shutil

import openai
from playwright.sync_api import expect, sync_playwright

from conftest import CLIENT_KEY, ODD_NAME


def test_the_page_asks_for_a_key_and_then_shows_an_outage_live(gateway):
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "install Chromium, or name it in $CHROMIUM"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))

        page.goto(f"{gateway}/status")
        expect(page.locator("h1")).to_have_text("This page needs a key")
        page.get_by_label("Client or operator key").fill(CLIENT_KEY)
        page.get_by_role("button").click()
        expect(page.locator("#subline")).to_have_text("Every endpoint is healthy.")

        client = openai.OpenAI(base_url=f"{gateway}/v1", api_key=CLIENT_KEY)
        for _ in range(12):
            client.responses.create(model="ok", input="Hello")
        expect(page.locator("h1")).to_have_text("Serving from backup")
        expect(page.locator(".endpoint.unhealthy h3")).to_have_text(ODD_NAME)
        expect(page.locator("#alerts")).to_contain_text("requests failed in a row")
        expect(page.locator("#spend tr").nth(1)).to_contain_text("backup12")
        expect(page.locator(".endpoint.healthy path.latency")).not_to_have_attribute("d", "")
        expect(page.locator("img")).to_have_count(0)

        page.context.set_offline(True)
        expect(page.locator("h1")).to_have_text("The server is not answering")
        assert not errors
        assert all(url.startswith(gateway) for url in urls)
