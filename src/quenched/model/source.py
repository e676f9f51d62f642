"""What every kind of data tells the engines about itself."""

from typing import TYPE_CHECKING, NamedTuple

from quenched.model.noun import Noun
from quenched.model.priors import Prior
from quenched.support.checks import Floats


class Classes(NamedTuple):
    """The clusters of a mixture: cluster k is centred on W*·centres[k]/√d."""

    weights: Floats
    centres: Floats
    labels: Floats


class Data(Noun):
    """Inputs x = W* c/√d + √Δ·N(0, I), with a label that depends on c or on x·W*/√d."""

    if TYPE_CHECKING:

        @property
        def directions(self) -> int: ...

        @property
        def prior(self) -> Prior: ...

        @property
        def label_kind(self) -> str: ...

        @property
        def label_shape(self) -> tuple[int, ...]: ...

    @property
    def input_variance(self) -> float:
        """Δ."""
        return 1.0

    @property
    def isotropic(self) -> bool:
        return True

    def gram(self) -> Floats:
        """W*ᵀW*/d as d → ∞."""
        return self.prior.gram(self.directions)

    def classes(self) -> Classes | None:
        """The clusters, or None if the inputs are centred and a teacher labels them."""
        return None

    def label(self, fields: Floats, uniforms: Floats) -> Floats:
        """Labels for rows of x·W*/√d; `uniforms`, shaped like the labels, drive the noise."""
        raise NotImplementedError
