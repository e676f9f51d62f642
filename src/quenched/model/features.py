"""A teacher's data seen through a layer of fixed random features."""

from collections.abc import Callable
from typing import Any, ClassVar

from quenched.model.functions import Shapes, stage
from quenched.model.priors import Prior
from quenched.model.source import Data
from quenched.model.teacher import Teacher
from quenched.support import checks
from quenched.support.checks import Floats


class RandomFeatures(Data):
    """The student sees activation(F x/√d), where F is p × d, standard normal, p = width_ratio·d.

    `alpha` stays n/d, and the preactivation is features·w/√p.
    """

    teacher: Teacher
    activation: Callable[..., Any]
    width_ratio: float
    _numbers: ClassVar[tuple[str, ...]] = ("width_ratio",)

    def __post_init__(self) -> None:
        checks.instance("teacher", self.teacher, Teacher, "data.Teacher(links.sign)")
        if stage("activation", self.activation, ((),)).program.output_shape:
            raise ValueError("activation must return one number.")
        self._check_number("width_ratio", above=0, infinite=True)

    def _signatures(self) -> dict[str, Shapes]:
        return {"activation": ((),)}

    @property
    def directions(self) -> int:
        return self.teacher.directions

    @property
    def prior(self) -> Prior:
        return self.teacher.prior

    @property
    def label_kind(self) -> str:
        return self.teacher.label_kind

    @property
    def label_shape(self) -> tuple[int, ...]:
        return self.teacher.label_shape

    @property
    def isotropic(self) -> bool:
        return False

    def label(self, fields: Floats, uniforms: Floats) -> Floats:
        return self.teacher.label(fields, uniforms)
