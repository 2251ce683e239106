"""Keep credentials out of command-line flags, which `ps` shows to every user."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from talkover.errors import SetupError
from talkover.settings.dotenv_file import PREFIX
from talkover.settings.sources import LOADTEST_TOKEN_VARIABLE, format_flag

_USERINFO = re.compile(
    r"""://[^/@\s]*:[^/\s]*@            # user:password@ in any URL
      | \b(http|ws)s?://[^/?\s]+@       # token@ in a web URL
      | \bpostgres\S*://[^/@:]*:(?!\d+/).*@  # SQLAlchemy accepts any character in the password
      | ^(turns?|stun):\S*@""",
    re.IGNORECASE | re.VERBOSE,
)
_SECRET_PARAMETER = re.compile(
    r"[?&;]([\w.-]*(password|passwd|secret|token|signature|credentials?|(api|access|[-_])key)"
    r"|key|pass|pwd|sig|auth|authorization)=",
    re.IGNORECASE,
)


def reject_credentials(flags: Mapping[str, Any]) -> None:
    """Raise SetupError if a URL among the parsed `flags` contains a password, token or key."""
    for name, value in flags.items():
        variable = LOADTEST_TOKEN_VARIABLE if name == "url" else PREFIX + name.upper()
        is_url_flag = name.endswith("url") or name in ("mcp", "recordings", "allow_origin")
        for url in map(str, value if isinstance(value, list) else [value]) if is_url_flag else ():
            if _USERINFO.search(url) or _SECRET_PARAMETER.search(unquote(url)):
                raise SetupError(
                    f"{format_flag(name)} contains a credential, and `ps` shows flags to every "
                    f"user. Set {variable} instead, in the environment or in .env."
                )
