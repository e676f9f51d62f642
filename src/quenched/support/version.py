"""The installed version of the library."""

from importlib.metadata import version

__version__ = version("quenched")
