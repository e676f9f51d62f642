"""Random numbers for particles: a Sobol net for those that matter most, then pseudo-random."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from quenched.numerics.sobol import sobol_integers
from quenched.support.checks import Floats
from quenched.theory.dynamics.process import TILE, Tiling

_NET_NORMALS = 32


class Draws:
    """Arrays are (tile, vector, particle).

    The net's dimensions go, best first, to `causes`, the first normals, the first `lasting`
    uniforms and further normals. Normals and uniforms have streams of their own, so that runs
    which use different numbers of one still share the other.
    """

    def __init__(
        self, key: Sequence[int], tiling: Tiling, causes: int, rows: int, lasting: int = 0
    ) -> None:
        streams = [np.random.default_rng([*key, draw]).spawn(3) for draw in tiling.draws]
        rngs, self._for_normals, self._for_uniforms = zip(*streams, strict=True)
        sizes = [causes, 2 * rows, lasting, max(_NET_NORMALS - 2 * rows, 2 * rows)]
        nets = [sobol_integers(rng, sum(sizes), TILE * tiling.tiles) for rng in rngs]
        parts, self._sources = np.split(np.hstack(nets), np.cumsum(sizes)[:-1]), tiling.sources
        self.causes: list[Floats] = [
            (net[:causes, : TILE * part] + 0.5) * 2.0**-32 for part in tiling.parts for net in nets
        ]
        """(cause, particle) uniforms for each scramble."""
        self._normal_bits = (np.concatenate([parts[1], parts[3]]) >> 16).astype(np.uint16)
        self._uniform_bits = parts[2]
        self.leading = np.zeros((len(self._sources), 0, TILE), np.float32)
        """Normals of the caller's own, which are handed out first."""

    def normals(self, count: int) -> np.ndarray:
        own, self.leading = self.leading[:, :count], self.leading[:, count:]
        bits, self._normal_bits = _take(self._normal_bits, count - own.shape[1], self._for_normals)
        return np.concatenate([own, _quantiles().take(tiled(bits))[self._sources]], axis=1)

    def uniforms(self, count: int) -> np.ndarray:
        bits, self._uniform_bits = _take(self._uniform_bits, count, self._for_uniforms)
        # 23 random bits under the exponent of 1 make a number between 1 and 2.
        above_one = tiled((bits >> 9 | 0x3F800000).view(np.float32))
        return np.asarray(above_one - np.float32(1 - 2.0**-24)).take(self._sources, axis=0)


def tiled(values: np.ndarray) -> np.ndarray:
    """From (…, particle) over all scrambles to (tile, …, particle)."""
    tiles = values.reshape(*values.shape[:-1], values.shape[-1] // TILE, TILE)
    return np.ascontiguousarray(tiles.swapaxes(0, -2))


def _take(
    net: np.ndarray, count: int, rngs: Sequence[np.random.Generator]
) -> tuple[np.ndarray, np.ndarray]:
    """`count` rows of random bits, from the net while it lasts, and what is left of the net."""
    missing = max(count - len(net), 0)
    each = net.shape[1] // len(rngs)
    words = [rng.bit_generator.random_raw((missing, each * net.itemsize // 8)) for rng in rngs]
    more = np.concatenate(words, axis=1).view(net.dtype)
    return np.concatenate([net[:count], more]) if len(net) else more, net[count:]


@functools.cache
def _quantiles() -> np.ndarray:
    """Normals by table, ten times as fast as NumPy's own. They reach 4.3 standard deviations."""
    return np.asarray(ndtri((np.arange(2**16) + 0.5) / 2**16), np.float32)
