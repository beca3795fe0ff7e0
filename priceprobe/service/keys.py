"""The shop's key and the owner's, and the dashboard's sign-ins, which rest on the owner's."""

import re
import secrets
from collections.abc import Mapping
from http import HTTPStatus

import itsdangerous

from priceprobe.core.errors import InputError
from priceprobe.service.refusals import Refusal

SHOP, OWNER = "PRICEPROBE_TOKEN", "PRICEPROBE_ADMIN_TOKEN"
#: A server that other machines can reach needs keys of at least this many characters.
SHORTEST = 16
SIGN_IN_SECONDS = 12 * 3600
_FITS_A_HEADER = re.compile(r"[!-~]+")


class Keys:
    """From environment variables. Those that are not set are drawn, and are then in ``made``.

    A ``short`` one is refused if the server is ``exposed`` to other machines.
    """

    def __init__(self, environment: Mapping[str, str], exposed: bool = False) -> None:
        given = {name: environment.get(name, "").strip() for name in (SHOP, OWNER)}
        self.made = {name: secrets.token_urlsafe() for name, key in given.items() if not key}
        keys = given | self.made
        for name, key in keys.items():
            if not _FITS_A_HEADER.fullmatch(key):
                raise InputError(f"{name} holds a space or a character that is not ASCII; choose a key with neither.")
        self.short = [name for name, key in keys.items() if len(key) < SHORTEST]
        if self.short and exposed:
            raise InputError(
                f"{self.short[0]} could be guessed over the network; give it at least {SHORTEST} characters."
            )
        if keys[SHOP] == keys[OWNER]:
            raise InputError(f"{SHOP} and {OWNER} are the same, so the shop could change a test; make them differ.")
        self._keys = {name: key.encode() for name, key in keys.items()}
        self._signer = itsdangerous.TimestampSigner(keys[OWNER], salt="priceprobe sign-in")
        #: For each sign-in that was ended here, the time by which it would have run out anyway.
        self._signed_out: dict[str, int] = {}

    def matches(self, name: str, key: str) -> bool:
        return secrets.compare_digest(key.strip().encode(), self._keys[name])

    def require(self, name: str, authorization: str) -> None:
        """The header must carry that key. The owner's does for the shop's too."""
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() == "bearer":
            if self.matches(name, key) or self.matches(OWNER, key):
                return
            if self.matches(SHOP, key):
                raise Refusal(HTTPStatus.FORBIDDEN, f"The shop's key can only ask and tell; send the one in {OWNER}.")
        raise Refusal(
            HTTPStatus.UNAUTHORIZED,
            f"The key is missing or wrong; send the server's {name} as the header 'Authorization: Bearer KEY'.",
        )

    def sign_in(self) -> str:
        """A cookie that any server with the same owner's key accepts."""
        return self._signer.sign(secrets.token_urlsafe()).decode()

    def sign_out(self, token: str) -> None:
        """Refuse every copy of the cookie with this `form_token`. Only this server knows, and only until it stops."""
        now = self._signer.get_timestamp()
        self._signed_out = {each: until for each, until in self._signed_out.items() if until >= now}
        self._signed_out[token] = now + SIGN_IN_SECONDS

    def form_token(self, cookie: str) -> str | None:
        """What the forms of that sign-in must carry, if it is a true and recent one that has not been ended."""
        try:
            token = self._signer.unsign(cookie, SIGN_IN_SECONDS).decode()
        except itsdangerous.BadData:
            return None
        return None if token in self._signed_out else token
