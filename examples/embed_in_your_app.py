"""talkover under /voice/ in your own aiohttp application, with a page that uses call.js."""

import os
import secrets
import time
from uuid import uuid4

import jwt
from aiohttp import web

from talkover import create_app

# Set the variable if several processes serve the site, or if calls must outlive a restart.
TOKEN_SECRET = os.environ.get("TALKOVER_TOKEN_SECRET") or secrets.token_hex(32)

PAGE = """<!doctype html>
<title>Shop</title>
<button>Talk to us</button>
<p></p>
<script type="module">
  import { Call } from "/voice/client/call.js";

  function onEvent(event) {
    if (event.type === "transcript:update") document.querySelector("p").textContent = event.text;
  }
  document.querySelector("button").onclick = async () => {
    const { token } = await (await fetch("/call-token", { method: "POST" })).json();
    new Call({ onEvent, token }).start();
  };
</script>"""


async def home(request: web.Request) -> web.Response:
    return web.Response(text=PAGE, content_type="text/html")


async def create_call_token(request: web.Request) -> web.Response:
    """Let any visitor call the assistant. If your site has accounts, check the login here."""
    claims = {
        "aud": "talkover",
        "exp": time.time() + 300,
        "sub": uuid4().hex,  # or your user's ID: limits are counted for each
        "setup": {"mode": "assistant"},
    }
    return web.json_response({"token": jwt.encode(claims, jwt.Key.load(TOKEN_SECRET, "HS256"))})


prompt = "You help a bicycle shop's customers. Be brief."
app = web.Application()
app.router.add_get("/", home)
app.router.add_post("/call-token", create_call_token)
app.add_subapp("/voice/", create_app(prompt, token_secret=TOKEN_SECRET))

if __name__ == "__main__":
    web.run_app(app, host="127.0.0.1", port=int(os.environ.get("TALKOVER_PORT", 8080)))
