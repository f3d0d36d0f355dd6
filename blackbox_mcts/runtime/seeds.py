"""Randomness that depends on what is asked, never on when."""

import hashlib


def derive_seed(*parts: object) -> int:
    """A stable hash of `parts`, small enough for any server's seed field with room for `seed + n`."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 2
