"""Admin tokens: hashes in the database, and this node's token in `DATA_DIR/admin-token`.

Several hashes can be valid at once. A node that has no valid token file adds a token of its own,
so it can print a sign-in link without invalidating the tokens of other nodes.
"""

import asyncio
import hashlib
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import AsyncFileLock
from yarl import URL

from talkover.errors import SetupError
from talkover.settings import Settings
from talkover.store.grants import Grants

SECRET_ID_PREFIX = "admin"
TOKEN_BYTES = 24
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class AdminTokens:
    """Generates and rotates the admin token of the node that `settings` describes."""

    def __init__(self, settings: Settings, grants: Grants) -> None:
        self._settings = settings
        self._grants = grants
        self._path = settings.data_dir.expanduser().absolute() / "admin-token"
        self._generated_token = ""

    def get_valid_hashes(self, stored_secrets: Mapping[str, str]) -> set[str]:
        """Return the hash of the `admin_token` setting if it is set, else the stored hashes."""
        if configured := self._settings.admin_token:
            return {hash_token(configured.get_secret_value())}
        return {value for id, value in stored_secrets.items() if id.startswith(SECRET_ID_PREFIX)}

    async def load_or_generate(self) -> None:
        """Load the token file, or write a new token if it has no valid one.

        Does nothing if the `admin_token` setting is set.
        """
        if self._settings.admin_token:
            return
        async with self._lock_file():
            token = await asyncio.to_thread(self._read_file)
            if hash_token(token) not in self.get_valid_hashes(await self._grants.get_secrets()):
                token = await generate_admin_token(self._grants, replace=False)
                await asyncio.to_thread(self._write_file, token)
        self._generated_token = token

    async def rotate(self) -> str:
        """Replace every admin token with a new one, and return it. This ends every session."""
        async with self._lock_file():
            token = await generate_admin_token(self._grants, replace=True)
            await asyncio.to_thread(self._write_file, token)
        return token

    def format_sign_in_help(self, url: str) -> str:
        """Return the start-up banner. `url` is empty if another application mounts the server."""
        if url and (host := _LOOPBACK_FOR_WILDCARD.get(URL(url).host or "")):
            url = str(URL(url).with_host(host))
        public_url = str(self._settings.public_url or "").rstrip("/")
        page = url or public_url or "talkover's page"
        if not (self._settings.auth or public_url):
            return f"Ready. Open {page} and start talking."
        if self._settings.admin_token:
            return f"Ready. Open {page} and sign in with the configured admin token."
        if not (sys.stdout and sys.stdout.isatty()):
            return f"Ready. Open {page} and sign in with the token in {self._path}"
        fragment = f"#/sign-in/{self._generated_token}"
        if base_url := public_url or url:
            return f"Ready. Open this link to sign in and start talking:\n  {base_url}/{fragment}"
        return f"Ready. To sign in, append this to the URL of {page}:\n  {fragment}"

    @asynccontextmanager
    async def _lock_file(self) -> AsyncIterator[None]:
        """Exclude the other workers of this node."""
        try:
            await asyncio.to_thread(self._path.parent.mkdir, 0o700, parents=True, exist_ok=True)
            async with AsyncFileLock(f"{self._path}.lock", mode=0o600):
                yield
        except OSError as error:
            raise SetupError(
                f"{self._path} cannot be used: {error.strerror}. "
                "See --data-dir, or set TALKOVER_ADMIN_TOKEN."
            ) from error

    def _read_file(self) -> str:
        return self._path.read_text("ascii", "replace").strip() if self._path.exists() else ""

    def _write_file(self, token: str) -> None:
        """Replace the file atomically. A temporary file is created with mode 0600."""
        with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete_on_close=False) as file:
            file.write(f"{token}\n")
            file.close()
            Path(file.name).replace(self._path)


async def generate_admin_token(grants: Grants, replace: bool) -> str:
    """Return a new token, whose hash is stored in `grants`. `replace` deletes the other hashes."""
    token = secrets.token_hex(TOKEN_BYTES)
    await grants.save_secret(
        f"{SECRET_ID_PREFIX}:{secrets.token_hex(8)}",
        hash_token(token),
        replace_prefix=SECRET_ID_PREFIX if replace else None,
    )
    return token


def hash_token(token: str) -> str:
    """Return the hexadecimal SHA-256 digest of `token`."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
