"""Keys: 64-bit values from which every random choice is computed.

Nothing draws from a shared stream. A choice is a hash of what it is about (the seed, the tree, the
path to the node), so any task can repeat any choice without repeating the others.
"""

from enum import IntEnum

import numpy as np

from daskforest.tree.compiler import brief_kernel, inline
from daskforest.tree.pointers import signed, unsigned

_GOLDEN = unsigned(0x9E3779B97F4A7C15)
_MIX_1 = unsigned(0xBF58476D1CE4E5B9)
_MIX_2 = unsigned(0x94D049BB133111EB)

# From a node's key, indices 0 and 1 give its children's keys, and the rest its feature draws.
FIRST_DRAW = 2


class Purpose(IntEnum):
    """Separates the uses of one seed."""

    BAG = 0
    ROOT = 1
    FEATURES = 2
    LEVELS = 3


@inline
def derive(key: int, index: int) -> int:
    """Output number `index` of the SplitMix64 generator started at `key`, as a signed integer."""
    state = unsigned(key) + unsigned(index + 1) * _GOLDEN
    state = (state ^ (state >> unsigned(30))) * _MIX_1
    state = (state ^ (state >> unsigned(27))) * _MIX_2
    return signed(state ^ (state >> unsigned(31)))


@inline
def below(key: int, limit: int) -> int:
    """A number in range(limit), for limit < 2**31."""
    return ((key & 0xFFFFFFFF) * limit) >> 32


@brief_kernel
def subkey(key: int, index: int) -> int:
    """`derive`, for Python callers."""
    return derive(key, index)


def tree_key(seed: int, tree: int, purpose: Purpose) -> int:
    return subkey(subkey(subkey(seed, 0), int(purpose)), tree)


def generator(key: int) -> np.random.RandomState:
    """NumPy's distributions. It promises never to change the streams of `RandomState`."""
    return np.random.RandomState(np.random.PCG64(key % 2**64))
