"""The penalty on the weights. Users reach it through `ridge=` and `lasso=` of a `Problem`."""

from typing import Any, NamedTuple

import numpy as np


class Penalty(NamedTuple):
    """(ridge/2)·w² for each weight, and a sharp part: convex, even, and with a kink at zero."""

    ridge: Any
    lasso: Any

    @property
    def quadratic(self) -> bool:
        """Whether there is no sharp part."""
        return not (self.lasso.any() if isinstance(self.lasso, np.ndarray) else self.lasso)

    @property
    def kink(self) -> Any:
        """The slope of the sharp part just above zero. A weaker force leaves a weight at zero."""
        return self.lasso

    def sharp(self, size: Any) -> tuple[Any, Any]:
        """The sharp part and its slope, at weights that are not negative."""
        return self.lasso * size, self.lasso + 0 * size

    def proximal(self, weights: Any, step: Any) -> Any:
        """The minimiser over u of (u − w)²/2 + step·(the sharp part)."""
        return weights - weights.clip(-step * self.lasso, step * self.lasso)

    def envelope(self, pull: Any, step: Any) -> tuple[Any, Any]:
        """The slope and curvature of the sharp part's Moreau envelope, at w = step·pull."""
        return pull.clip(-self.lasso, self.lasso), (abs(pull) < self.lasso) / step

    def scaled(self, factor: Any) -> "Penalty":
        return Penalty(*(factor * strength for strength in self))
