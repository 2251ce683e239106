"""Validation of SDP offers, and filtering of their ICE candidates."""

import re
from contextlib import suppress
from ipaddress import ip_address

from talkover.errors import RequestError

MAX_CANDIDATES = 6

_CANDIDATE_ATTRIBUTE = re.compile(r"a=(?:candidate|end-of-candidates|remote-candidates)")
_UDP_CANDIDATE = re.compile(r"a=candidate:\S+ 1 udp \d+ (\S+) \d{4,5} typ ", re.IGNORECASE)


class InvalidOfferError(RequestError):
    """An SDP offer cannot be answered, for the reason in `message`."""

    def __init__(self, message: str) -> None:
        super().__init__(400, "bad_offer", message)


def validate_offer(offer: str) -> None:
    """Raise `InvalidOfferError` unless `offer` has one Opus track and a DTLS fingerprint."""
    media_types = sorted(
        line[2:].partition(" ")[0] for line in offer.splitlines() if line.startswith("m=")
    )
    if media_types not in (["audio"], ["application", "audio"]):
        raise InvalidOfferError(
            "The offer must have one audio track, and at most a data channel beside it."
        )
    if "opus/48000" not in offer.lower():
        raise InvalidOfferError("The offer must include the Opus codec.")
    if "a=fingerprint:" not in offer:
        raise InvalidOfferError("The offer has no DTLS fingerprint.")


def filter_candidates(offer: str, is_behind_nat: bool) -> str:
    """Return `offer` without its ICE candidates, so that it cannot direct traffic at other hosts.

    The caller's own connectivity checks reveal its address. If `is_behind_nat`, the server must
    send the first check, so up to `MAX_CANDIDATES` public candidates are kept.
    """
    lines = offer.splitlines()
    public_indexes = [i for i, line in enumerate(lines) if is_behind_nat and _is_public(line)]
    return "".join(
        f"{line}\r\n"
        for i, line in enumerate(lines)
        if i in public_indexes[:MAX_CANDIDATES] or not _CANDIDATE_ATTRIBUTE.match(line)
    )


def _is_public(line: str) -> bool:
    with suppress(ValueError):
        address = ip_address(match[1] if (match := _UDP_CANDIDATE.match(line)) else "")
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_global and not address.is_multicast
    return False
