import atexit
import os
import shutil
import tempfile

# Workers inherit both settings. Idle BLAS threads would spin on the other worker's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
if "QUENCHED_CACHE" not in os.environ:
    # A kernel is compiled by one worker or subprocess, and loaded by the rest.
    cache = os.environ["QUENCHED_CACHE"] = tempfile.mkdtemp(prefix="quenched-tests-")
    atexit.register(shutil.rmtree, cache, ignore_errors=True)

import matplotlib
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
