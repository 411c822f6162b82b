"""Other people's text, on its way to a terminal or a log."""


def printable(text: str) -> str:
    """On one line, and without anything that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
