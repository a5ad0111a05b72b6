"""Users' text as it is shown."""


def printable(text: str) -> str:
    """Without the line breaks and control codes that would disturb a terminal, or make an SVG file malformed."""
    return "".join(character if character.isprintable() else " " for character in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
