"""Run the benchmarks named on the command line, or all, each in a process of its own."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import jax

available = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*")
)
print(f"{platform.machine()}, {os.cpu_count()} cores, JAX {jax.__version__} on {jax.devices()[0]}")
for name in sys.argv[1:] or available:
    if name not in available:
        sys.exit(f"No benchmark {name!r}. There are: {', '.join(available)}.")
    print(f"\n== {name} ==", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.bench_{name}"], check=True)
