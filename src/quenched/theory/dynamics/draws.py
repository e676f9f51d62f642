"""Random numbers for particles: a Sobol net for those that matter most, then pseudo-random."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from quenched.numerics.sobol import sobol_integers
from quenched.support.checks import Floats
from quenched.theory.dynamics.process import TILE, Tiling

_NET_NORMALS = 32
_STEPS_AHEAD = 4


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
        self._tiling, ends = tiling, np.cumsum(sizes)
        self.causes: list[Floats] = [
            (net[:causes, : TILE * part] + 0.5) * 2.0**-32 for part in tiling.parts for net in nets
        ]
        """(cause, particle) uniforms for each scramble."""
        for_normals = np.r_[ends[0] : ends[1], ends[2] : ends[3]]
        self._normal_bits = [(net[for_normals] >> 16).astype(np.uint16) for net in nets]
        self._uniform_bits = [net[ends[1] : ends[2]].copy() for net in nets]
        self._uniforms = np.zeros(0, np.float32)
        self.leading = np.zeros((sum(tiling.sizes), 0, TILE), np.float32)
        """Normals of the caller's own, which are handed out first."""

    def normals(self, count: int) -> np.ndarray:
        own, self.leading = self.leading[:, :count], self.leading[:, count:]
        bits = self._take(self._normal_bits, count - own.shape[1], self._for_normals)
        drawn = _quantiles().take(bits, mode="wrap").swapaxes(0, 1)
        return np.concatenate([own, drawn], axis=1) if own.size else drawn

    def uniforms(self, count: int) -> np.ndarray:
        """`count` is the same at every call."""
        if len(self._uniforms) < count:
            bits = self._take(self._uniform_bits, _STEPS_AHEAD * count, self._for_uniforms)
            # 23 random bits under the exponent of 1 make a number between 1 and 2.
            bits >>= 9
            bits |= 0x3F800000
            self._uniforms = bits.view(np.float32)
            self._uniforms -= np.float32(1 - 2.0**-24)
        drawn, self._uniforms = self._uniforms[:count], self._uniforms[count:]
        return drawn.swapaxes(0, 1)

    def _take(
        self, nets: list[np.ndarray], count: int, rngs: Sequence[np.random.Generator]
    ) -> np.ndarray:
        """(vector, tile, particle) random bits, which are taken out of the nets while they last."""
        left, particles = nets[0].shape
        shape, kind = (max(count - left, 0), particles * nets[0].itemsize // 8), nets[0].dtype
        drawn = [rng.bit_generator.random_raw(shape).view(kind) for rng in rngs]
        if left:
            drawn = [np.vstack([net[:count], more]) for net, more in zip(nets, drawn, strict=True)]
            nets[:] = [net[count:] for net in nets]
        parts = [bits[:, : TILE * part] for part in self._tiling.parts for bits in drawn]
        return np.concatenate(parts, axis=1).reshape(count, sum(self._tiling.sizes), TILE)


def tiled(values: np.ndarray) -> np.ndarray:
    """From (…, particle) over all scrambles to (tile, …, particle)."""
    tiles = values.reshape(*values.shape[:-1], values.shape[-1] // TILE, TILE)
    return np.ascontiguousarray(tiles.swapaxes(0, -2))


@functools.cache
def _quantiles() -> np.ndarray:
    """Normals by table, ten times as fast as NumPy's own. They reach 4.3 standard deviations."""
    return np.asarray(ndtri((np.arange(2**16) + 0.5) / 2**16), np.float32)
