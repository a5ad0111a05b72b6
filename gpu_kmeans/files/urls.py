"""A URL in parts, so that it can be shown without its credentials."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

# A scheme has two letters at least, unlike a Windows drive. fsspec chains them, as in `simplecache::s3://`.
_SCHEME = r"(?:[A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+"
# People leave a / or an @ in a password unescaped. Digits alone after the colon are a port.
_LOGIN = r"(?:[^/:?]*:(?!:|\d+(?:[/?]|$))[^@]*@)?(?:[^/?]*@)?"
# In a store's URL, a ? is a wildcard unless a parameter follows it.
_TAIL = r"(?:::|\?[\w.%-]+=).*"
_WEB_TAIL = r"(?:::|\?).*"


@dataclass(frozen=True, repr=False)
class Url:
    """`scheme://` + `login` + `key` + `tail`. As text it has neither a password nor the tail."""

    scheme: str
    key: str  # the bucket or host, and the path in it
    login: str = field(default="", compare=False)  # with its @
    tail: str = ""  # a query, which may be a signature, or the rest of a chain

    @classmethod
    def parse(cls, text: str) -> Url | None:
        """None if the text is no URL."""
        if not (start := re.match(f"({_SCHEME})://", text)):
            return None
        scheme = start[1].lower()
        tail = _WEB_TAIL if cls(scheme, "").is_web else _TAIL
        parts = re.fullmatch(f"({_LOGIN})(.*?)({tail})?", text[start.end() :], re.DOTALL)
        assert parts is not None
        return cls(scheme, parts[2].rstrip("/"), parts[1], parts[3] or "")

    @property
    def is_web(self) -> bool:
        """HTTP has no folders, and is only read."""
        return self.scheme.endswith(("http", "https"))

    @property
    def has_secrets(self) -> bool:
        return bool(self.tail) or self.login != self._shown_login

    @property
    def _shown_login(self) -> str:
        """Azure names a container before the @. On the web, a lone user name is often a token."""
        return "" if ":" in self.login or self.is_web else self.login

    def with_secrets(self) -> str:
        return f"{self.scheme}://{self.login}{self.key}{self.tail}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self._shown_login}{self.key}"

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"


def redacted(text: str) -> str:
    """A URL without its credentials. Other text stays as it is."""
    url = Url.parse(text)
    return str(url) if url is not None and url.has_secrets else text


def redacted_within(message: str) -> str:
    """A message without the credentials of any URL in it."""
    return re.sub(rf"\b{_SCHEME}://\S+", lambda found: redacted(found[0]), message)


def is_mangled_url(name: str) -> bool:
    """Whether this is a URL with one slash after its scheme, which is what a `Path` makes of it."""
    scheme = re.match(rf"({_SCHEME}):([/\\]|$)", name)
    return scheme is not None and "." not in scheme[1]  # rows.h5:/group is a file and an array in it
