"""The encoding of a text file."""

import codecs
import re

import chardet

from gpu_kmeans.files.paths import FilePath
from gpu_kmeans.tables.formats import check_is_text, first_bytes

_SAMPLE_BYTES = 1 << 22
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
WESTERN = "cp1252"
# A table has too few words to tell these apart, so they are named in an error and never read unasked.
_OTHERS = ("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "mac-roman")
_EAST_ASIAN = ("cp932", "cp949", "gb18030", "big5")


def find_encoding(path: FilePath, given: str | None) -> str:
    """Python's name for the encoding. Raise a ValueError if the file is no text, or its letters are in doubt."""
    head = first_bytes(path, _SAMPLE_BYTES)
    sample = _words_beyond_ascii(head)
    candidates = (*_UNICODE, WESTERN, *_OTHERS, *_EAST_ASIAN)
    found = given or chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=candidates)["encoding"]
    try:
        encoding = codecs.lookup(found or "utf-8").name
        encoding = "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding  # Arrow reads that without transcoding.
        check_is_text(head, encoding)
    except LookupError:
        raise ValueError(f"--encoding {given} is not a known text encoding") from None
    if given or encoding in _UNICODE:
        return encoding
    if head.decode(encoding, "replace") != head.decode(WESTERN, "replace"):
        raise ValueError(
            f"it is not UTF-8, and its letters read differently in {encoding} and in {WESTERN}: "
            f"name its encoding, as in --encoding {encoding} or --encoding {WESTERN}"
        )
    return WESTERN


def _words_beyond_ascii(head: bytes) -> bytes:
    """chardet judges letters, which a table's digits would drown. UTF-16, with its nulls, cannot be cut into words."""
    if head.isascii() or b"\0" in head:
        return head
    return b" ".join(word for word in dict.fromkeys(re.findall(rb"[@-\xff]+", head)) if not word.isascii())
