import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from running import OWNER, SHOP

from priceprobe.service.keys import SIGN_IN_SECONDS, Keys


@pytest.fixture
def browser(server):
    """A phone's window. It must meet no script error, no dialog and no other site."""
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 360, "height": 700})
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        faults = []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
        assert not faults


def sign_in(page, url):
    page.goto(url)
    expect(page.get_by_label("The owner's key")).to_be_focused()
    page.keyboard.type(OWNER)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def press(page, name):
    """By the keyboard alone."""
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.innerText") == name:
            return page.keyboard.press("Enter")
    pytest.fail(f"Tab never reaches {name!r}")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_owner_signs_in_reads_a_test_pauses_it_and_sees_the_change(server, tests, browser):
    test = tests["shown"]
    test.record("2026-03-01", [400, 400, 400], [19, 17, 9])
    sign_in(browser, server.url)
    assert fits(browser)
    browser.get_by_role("link", name="shown").click()
    report = test.report()
    expect(browser.locator(".answer")).to_have_text(report.recommendation().splitlines()[0])
    expect(browser.locator(".waiting")).to_be_hidden()
    browser.wait_for_load_state()
    figures = browser.locator(".figures dt + dd").all_inner_texts()
    assert float(figures[0].replace(",", "")) == pytest.approx(report.earned.gain, rel=0.01)
    assert (figures[1], figures[3]) == (f"{report.days_left.median:,.0f}", "1,200")
    assert browser.evaluate("[...document.images].map(each => each.naturalWidth > 0)") == [True] * 5 and fits(browser)

    browser.get_by_role("combobox").select_option("39")
    press(browser, "Pause")
    expect(browser.locator(".state")).to_contain_text(re.compile(r"Paused\s+Every new visitor gets 39\."))
    assert test.ask("after the pause") == (39, 1)
    press(browser, "All tests")
    browser.get_by_role("button", name="Resume: shown").click()
    expect(browser.get_by_role("button", name="Pause at 29: shown")).to_be_visible()
    assert not test.status().paused

    browser.get_by_role("link", name="<b>new #1").click()
    expect(browser.locator("h1")).to_have_text("<b>new #1")
    assert "waiting for its first visitor" in browser.inner_text("main") and fits(browser)
    press(browser, "Sign out")
    expect(browser.locator("h1")).to_have_text("Sign in")
    assert not browser.context.cookies()


def test_a_catalogs_labels_stay_text_and_one_group_can_be_paused(server, tests, browser, markup):
    tests["listed"].record("2026-03-01", [200] * 8, [30, 20] * 4)
    sign_in(browser, f"{server.url}/tests/listed")
    browser.wait_for_load_state()
    browser.get_by_label("Search the groups").fill("script")
    expect(browser.locator("#groups tbody button")).to_have_text([markup] * 2)
    press(browser, "Pause or resume one group")
    browser.get_by_label("country", exact=True).fill(markup)
    browser.get_by_label("tier", exact=True).fill("2")
    browser.keyboard.press("Enter")
    resume = browser.get_by_role("button", name=f"Resume {markup}, 2")
    expect(resume).to_be_visible()
    assert tests["listed"].status().paused_groups == [(markup, 2)] and fits(browser)
    resume.click()
    expect(resume).to_be_hidden()
    assert not tests["listed"].status().paused_groups


def test_only_the_dashboards_own_forms_change_a_test(server, tests):
    def token(client):
        client.post("/sign-in", data={"key": OWNER})
        return re.search(r'name="token" value="(.*?)"', client.get("/").text)[1]

    pause = "/tests/ads/pause"
    with server.client() as client, server.client() as other:
        for key in (SHOP, "", "wrong"):
            assert client.post("/sign-in", data={"key": key}).status_code == 401 and not client.cookies
        foreign = {"Sec-Fetch-Site": "same-site"}
        assert client.post("/sign-in", data={"key": OWNER}, headers=foreign).status_code == 403
        others = token(other)
        assert client.get("/tests/ads").status_code == client.post(pause, data={"token": others}).status_code == 401
        own = token(client)
        for form, headers in [({}, {}), ({"token": others}, {}), ({"token": "ü"}, {}), ({"token": own}, foreign)]:
            assert client.post(pause, data=form, headers=headers).status_code == 403
        assert client.post("/v1/tests/ads/pause").status_code == 401 and not tests["ads"].status().paused
        assert client.post(pause, data={"token": own}).status_code == 303 and tests["ads"].status().paused
        tests["ads"].resume()
        signed = client.post("/sign-in", data={"key": OWNER, "then": "/x"}, headers={"Origin": "https://prices.test"})
        assert signed.headers["location"] == "/" and OWNER not in (cookie := signed.headers["set-cookie"])
        assert "HttpOnly" in cookie and "Secure" in cookie and "SameSite=lax" in cookie


def test_signing_out_ends_every_copy_of_that_sign_in_and_no_other(server):
    with server.client() as client, server.client() as copy, server.client() as other:
        for each in (client, other):
            each.post("/sign-in", data={"key": OWNER})
        copy.cookies = client.cookies
        token = re.search(r'name="token" value="(.*?)"', copy.get("/").text)[1]
        assert client.post("/sign-out", data={"token": token}).status_code == 303
        assert [each.get("/").status_code for each in (client, copy, other)] == [401, 401, 200]


def test_a_sign_in_ends_with_time_or_with_a_new_key(monkeypatch):
    keys, twin, changed = (Keys({"PRICEPROBE_ADMIN_TOKEN": each}) for each in ("one", "one", "two"))
    cookie = keys.sign_in()
    assert twin.form_token(cookie) and not changed.form_token(cookie) and not keys.form_token(f"x{cookie}")
    later = keys._signer.get_timestamp() + SIGN_IN_SECONDS + 5
    monkeypatch.setattr(keys._signer, "get_timestamp", lambda: later)
    assert not keys.form_token(cookie)
