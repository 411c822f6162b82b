"""Capitals three lines high, which can be read from where the robot stands."""

_HEIGHT = 5  # pixels, two to a line
# Each letter's rows from the top, with # for ink.
_LETTERS = {
    "A": ".#. #.# ### #.# #.#",
    "B": "##. #.# ##. #.# ##.",
    "C": ".## #.. #.. #.. .##",
    "D": "##. #.# #.# #.# ##.",
    "E": "### #.. ##. #.. ###",
    "F": "### #.. ##. #.. #..",
    "G": ".### #... #.## #..# .##.",
    "H": "#.# #.# ### #.# #.#",
    "I": "### .#. .#. .#. ###",
    "J": "..# ..# ..# #.# .#.",
    "K": "#..# #.#. ##.. #.#. #..#",
    "L": "#.. #.. #.. #.. ###",
    "M": "#...# ##.## #.#.# #...# #...#",
    "N": "#..# ##.# #.## #..# #..#",
    "O": ".##. #..# #..# #..# .##.",
    "P": "##. #.# ##. #.. #..",
    "Q": ".##. #..# #..# #.#. .#.#",
    "R": "##. #.# ##. #.# #.#",
    "S": ".## #.. .#. ..# ##.",
    "T": "### .#. .#. .#. .#.",
    "U": "#.# #.# #.# #.# ###",
    "V": "#.# #.# #.# #.# .#.",
    "W": "#...# #...# #.#.# ##.## #...#",
    "X": "#.# #.# .#. #.# #.#",
    "Y": "#.# #.# .#. .#. .#.",
    "Z": "### ..# .#. #.. ###",
    "?": "##. ..# .#. ... .#.",
    " ": ".. .. .. .. ..",
}
_CELLS = {"..": " ", "#.": "▀", ".#": "▄", "##": "█"}  # by the upper pixel and the lower


def large(text: str) -> list[str]:
    """The lines that draw it. A character that has no capital here is left out."""
    letters = [_LETTERS[letter].split() for letter in text.upper() if letter in _LETTERS]
    rows = [".".join(letter[row] for letter in letters) for row in range(_HEIGHT)]
    rows.append("." * len(rows[0]))
    lines = []
    for upper, lower in zip(rows[::2], rows[1::2], strict=True):
        lines.append("".join(_CELLS[a + b] for a, b in zip(upper, lower, strict=True)))
    return lines
