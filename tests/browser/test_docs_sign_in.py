from playwright.async_api import expect

from tests.browser.actions import ADMIN_TOKEN, sign_in


async def test_the_docs_page_shows_the_api_after_sign_in(serve, browse):
    page = await browse(f"{await serve(admin_token=ADMIN_TOKEN)}/docs")
    await sign_in(page)
    await expect(page.get_by_text("/api/session").first).to_be_visible()
