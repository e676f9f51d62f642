"""Where samples come from: Gaussian clusters, or Gaussian inputs labelled by a teacher."""

from quenched.model.clusters import Clusters, ThreeClusters, TwoClusters
from quenched.model.features import RandomFeatures
from quenched.model.spectrum import Spectrum
from quenched.model.teacher import Teacher

__all__ = ["Clusters", "RandomFeatures", "Spectrum", "Teacher", "ThreeClusters", "TwoClusters"]
