"""A file in compressed pieces, so that a transfer that was cut goes on from where it was."""

import os
import zlib
from pathlib import Path

from smoothrl.core.errors import InputError, Unavailable
from smoothrl.fleet.protocol import Piece
from smoothrl.storage.files import make_folder, sha256_of, writing

PIECE_BYTES = 256 << 10  # small enough that a heartbeat never waits long behind one
MAX_FILE_BYTES = 16 << 30  # so that one sender cannot fill the disk with one file


def piece_of(path: Path, offset: int, sha256: str) -> Piece:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        data = zlib.compress(os.pread(file.fileno(), PIECE_BYTES, offset), 1)
    return Piece(offset, size, sha256, data)


def arrived(partial: Path) -> int:
    """The bytes that are there so far."""
    return partial.stat().st_size if partial.exists() else 0


def add_piece(partial: Path, piece: Piece) -> bool:
    """Whether the file is now whole, and on the disk. A piece that is not the next is ignored.

    Raises Unavailable, and starts afresh, if the whole is not what was sent.
    """
    if not 0 < piece.size <= MAX_FILE_BYTES:
        raise InputError(f"a file of {piece.size} bytes is past the limit of 16 GiB")
    try:
        data = zlib.decompressobj().decompress(piece.data, PIECE_BYTES)
    except zlib.error:
        raise Unavailable("a piece arrived damaged") from None
    with writing(partial):
        make_folder(partial.parent)
        with partial.open("ab") as file:
            if piece.offset == file.tell():
                file.write(data)
            if file.tell() < piece.size:
                return False
            file.flush()
            os.fsync(file.fileno())
    if sha256_of(partial) != piece.sha256:
        partial.unlink()
        raise Unavailable("what arrived does not have the SHA-256 of what was sent")
    return True
