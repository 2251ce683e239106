from playwright.async_api import expect

from tests.browser.actions import ADMIN_TOKEN, get_button, open_tab, sign_in


async def test_the_link_signs_in_and_any_401_returns_to_the_form(serve, browse):
    url = await serve(admin_token=ADMIN_TOKEN)
    page = await browse(f"{url}/#/sign-in/wrong")
    await expect(page.get_by_role("alert")).to_contain_text("sign-in link is wrong")
    await expect(page.get_by_text("admin-token", exact=True)).to_be_visible()
    assert page.url == f"{url}/#/"

    await page.goto(f"{url}/#/sign-in/{ADMIN_TOKEN}")  # same document, as when it is pasted
    await expect(get_button(page, "Call")).to_be_visible()
    history_urls = await page.evaluate("navigation.entries().map((entry) => entry.url)")
    assert set(history_urls) == {f"{url}/#/"}

    await get_button(page, "Settings").click()
    await get_button(page, "Sign out").click()
    await expect(page.get_by_label("Admin token")).to_be_visible()
    await page.goto(f"{url}/docs")
    await expect(page.get_by_label("Admin token")).to_be_visible()

    tab = await open_tab(page, f"{url}/#/sign-in/{ADMIN_TOKEN}")
    await expect(tab.locator(".engines")).to_contain_text("scripted")  # the config has loaded
    assert tab.url == f"{url}/#/"
    await tab.context.clear_cookies()
    await tab.get_by_role("link", name="History").click()
    await sign_in(tab)
    await expect(tab.get_by_text("Your calls will be kept here.")).to_be_visible()

    await tab.get_by_role("link", name="Call", exact=True).click()
    await tab.context.clear_cookies()
    await get_button(tab, "Call").click()
    await expect(tab.get_by_label("Admin token")).to_be_visible()
