"""How tokenizers write bytes in their vocabularies."""

import re

# Byte-level BPE keeps the printable Latin-1 letters, and moves every other byte to U+0100 and up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_MOVED = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + at): byte for at, byte in enumerate(_MOVED)}


def from_byte_level(spelling: str) -> bytes | None:
    """`Ġroom` is ` room`. None if it is no such spelling."""
    if all(letter in _BYTE_OF_LETTER for letter in spelling):
        return bytes(_BYTE_OF_LETTER[letter] for letter in spelling)
    return None


def from_sentencepiece(spelling: str) -> bytes:
    """`▁room` is ` room`, and `<0x0A>` a newline."""
    if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", spelling):
        return bytes.fromhex(byte[1])
    return spelling.replace("▁", " ").encode()
