"""Built-in links from the teacher's field z = x·W*/√d to a label. Any JAX function also works."""

import jax
import jax.numpy as jnp
from jax import Array

__all__ = ["absolute", "argmax", "linear", "relu", "sign"]


def sign(z: Array) -> Array:
    r"""$+1$ where $z \ge 0$, and $-1$ elsewhere: the perceptron.

    Parameters
    ----------
    z
        The teacher's field.

    Returns
    -------
    jax.Array
        A binary label.

    Examples
    --------
    >>> float(qn.links.sign(-0.3))
    -1.0
    """
    return jnp.where(z >= 0, 1.0, -1.0)


def linear(z: Array) -> Array:
    """$y = z$: linear regression.

    Parameters
    ----------
    z
        The teacher's field.

    Returns
    -------
    jax.Array
        A real label.

    Examples
    --------
    >>> float(qn.links.linear(-0.5))
    -0.5
    """
    return z


def absolute(z: Array) -> Array:
    """$y = |z|$: sign retrieval, or real phase retrieval.

    Parameters
    ----------
    z
        The teacher's field.

    Returns
    -------
    jax.Array
        A real label.

    Examples
    --------
    >>> float(qn.links.absolute(-0.5))
    0.5
    """
    return jnp.abs(z)


def relu(z: Array) -> Array:
    r"""$y = \max(z, 0)$.

    Parameters
    ----------
    z
        The teacher's field.

    Returns
    -------
    jax.Array
        A real label.

    Examples
    --------
    >>> float(qn.links.relu(-0.5))
    0.0
    """
    return jnp.maximum(z, 0)


def argmax(z: Array) -> Array:
    r"""The class $\mathrm{argmax}_k\, z_k$, with one class for each direction of the teacher.

    Parameters
    ----------
    z
        The teacher's fields, as a vector.

    Returns
    -------
    jax.Array
        A one-hot label.

    Examples
    --------
    >>> qn.data.Teacher(qn.links.argmax, directions=3).label_kind
    'classes'
    """
    return jax.nn.one_hot(jnp.argmax(z), len(z))
