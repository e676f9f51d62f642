"""The covariance of the inputs, and where the teacher lies in it."""

import numpy as np

from quenched.model.noun import Noun
from quenched.support import checks
from quenched.support.checks import Floats


class Spectrum(Noun):
    """A share `fractions[k]` of the input directions has variance `eigenvalues[k]`.

    `signal[k]` is that eigenspace's share of the variance of the teacher's field. Any remainder
    is not explained by the inputs, and acts as noise inside the link.
    """

    eigenvalues: Floats
    fractions: Floats
    signal: Floats

    def __post_init__(self) -> None:
        eigenvalues = np.atleast_1d(checks.array("eigenvalues", self.eigenvalues, at_least=0))
        fractions = checks.probabilities("fractions", self.fractions, len(eigenvalues))
        signal = np.atleast_1d(checks.array("signal", self.signal, at_least=0))
        if len(signal) != len(eigenvalues):
            raise ValueError(f"signal must have {len(eigenvalues)} entries, got {len(signal)}.")
        if signal.sum() > 1 + 1e-9:
            raise ValueError(f"signal must sum to at most 1, got a sum of {signal.sum():g}.")
        if signal[eigenvalues * fractions == 0].any():
            raise ValueError("signal must be zero where the eigenvalue or the fraction is zero.")
        self._set(eigenvalues=eigenvalues, fractions=fractions, signal=signal)
