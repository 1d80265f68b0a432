"""The one shape in which a sweep is compiled: some steps through some lanes, for some schemes.

A lane is a stretch of one series, and lanes run side by side. The arrays of a tile have the shape
(steps, ..., lanes, schemes). Each step of a lane is a slot, and may answer one query.

Neither the shape nor the place where a series is cut depends on how many rows or series there are.
Another shape or cut may round differently, and a forecast's last bit would then tell of its future.
"""

from typing import NamedTuple

import jax

from jwerm.common.buffers import ceil_div, power_of_two, round_up

VECTOR = 8  # The cells in the widest vector register.
_CACHE = 1 << 18  # The bytes of summaries in one step, which are to stay in a core's own cache.
_GROUP = 32  # The most schemes that one core takes at a time.
_STEPS = 32
_THREADS = 1 << 17  # Enough to fill an accelerator.
_SHARE = 16  # A tile takes this part of its memory at most, as a sweep holds several.


class Tile(NamedTuple):
    steps: int  # A power of two.
    lanes: int
    schemes: int  # A larger grid is cut into groups of so many.
    stretch: int  # The slots in a lane of decaying weights: a multiple of `steps`.
    leaf: int  # The rows in the smallest summary that windows share.
    short: int  # Windows of no more rows than this share none.
    remote: bool  # The host cannot read it in place, so only the parts in use are copied.


def fitted(device: jax.Device, cells: int, schemes: int) -> Tile:
    """Choose the tile for so many schemes, whose summaries have so many cells."""
    leaf = max(power_of_two(int(cells**0.5)), 16)
    if device.platform == "cpu":
        if schemes > _GROUP:  # An even number of groups keeps two cores busy.
            groups = 2 * ceil_div(schemes, 2 * _GROUP)
            schemes = ceil_div(schemes, groups)
        lane_bytes = 8 * cells * schemes
        steps = _within(_STEPS * 4 * _CACHE // lane_bytes, 8, _STEPS)
        lanes = _within(_CACHE // lane_bytes, 1, 16)
        if lanes > 1:
            # A series' lane depends on the others, and what is left over may round differently.
            schemes = round_up(schemes, max(VECTOR // lanes, 1))
        return Tile(steps, lanes, schemes, stretch=256, leaf=leaf, short=192, remote=False)
    memory = (device.memory_stats() or {}).get("bytes_limit", 1 << 32)
    summaries = max(memory // (_SHARE * 8 * cells * _STEPS), 1)
    groups = ceil_div(schemes, summaries)
    schemes = ceil_div(schemes, groups)
    lanes = _within(min(summaries, _THREADS) // schemes, 1, 4096)
    return Tile(
        _STEPS, lanes, schemes, stretch=2 * _STEPS, leaf=leaf, short=2 * _STEPS, remote=True
    )


def padded_length(rows: int) -> int:
    """Round a number of rows up to one of few lengths, since each is compiled."""
    return power_of_two(max(rows, 1024))


def _within(room: int, low: int, high: int) -> int:
    """Find the largest power of two that fits the room, and clip it."""
    return min(max(power_of_two(room + 1) // 2, low), high)
