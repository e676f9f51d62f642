"""The two-time correlation, from weights whose frame turns after every block."""

import numpy as np

from quenched.support.checks import Floats
from quenched.theory.dynamics.layout import Layout


def correlation(
    layout: Layout, m: Floats, u: Floats, rotations: Floats, waiting_steps: np.ndarray
) -> Floats:
    """w(step)·w(waiting step)/d, averaged over units, as (step, replica, waiting step).

    What a turn drops from the frame is orthogonal to all later weights, so carrying a vector
    through the turns loses nothing of these products, forwards or backwards.
    """
    blocks = [slice(b * layout.block, (b + 1) * layout.block) for b in range(len(rotations))]
    home = waiting_steps // layout.block
    waiting = u[waiting_steps].swapaxes(0, 1)
    by_row = u.swapaxes(0, 1)
    products = m.swapaxes(0, 1) @ m[waiting_steps].transpose(1, 2, 0)

    carried = waiting.copy()
    for index, block in enumerate(blocks):
        born = slice(np.searchsorted(home, index, side="right"))
        products[:, block, born] += by_row[:, block] @ carried[:, born].swapaxes(1, 2)
        carried[:, born] = carried[:, born] @ rotations[index]

    carried = waiting.copy()
    for index, block in reversed(list(enumerate(blocks))):
        later = slice(np.searchsorted(home, index, side="right"), None)
        carried[:, later] = carried[:, later] @ rotations[index].T
        products[:, block, later] += by_row[:, block] @ carried[:, later].swapaxes(1, 2)

    by_replica = products.reshape(layout.replicas, layout.units, *products.shape[1:])
    return np.asarray(by_replica.mean(axis=1).swapaxes(0, 1))
