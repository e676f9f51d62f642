"""The manual's SLURM recipe, with its job script run here on loopback, and workers that differ."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask_jobqueue
import distributed
import psutil
import pytest
import threadpoolctl

import quenched as qn

PAGE = Path(__file__).parents[2] / "docs" / "cluster.md"
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def recipe():
    (block,) = re.findall(
        r"^cluster = SLURMCluster(\(.*?^\))", PAGE.read_text("utf-8"), re.M | re.S
    )
    return eval(f"dict{block}")


def test_the_recipe_opens_no_dashboard_and_gives_blas_the_jobs_cores(tmp_path):
    options = recipe()
    # Checked before anything starts, so that no server of this test leaves loopback.
    assert options["scheduler_options"]["dashboard_address"].startswith("127.0.0.1:")
    assert "--dashboard-address 127.0.0.1:" in " ".join(options["worker_extra_args"])
    (loopback,) = {"lo", "lo0"} & set(psutil.net_if_addrs())
    options |= {"interface": loopback, "local_directory": str(tmp_path)}
    environment = {name: x for name, x in os.environ.items() if not name.endswith("_NUM_THREADS")}

    def blas(x):
        return min(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

    with dask_jobqueue.SLURMCluster(**options) as cluster:
        job = psutil.Popen(["bash", "-c", cluster.job_script()], env=environment)
        try:
            with distributed.Client(cluster, set_as_default=False) as client:
                client.wait_for_workers(1, timeout=180)
                result = qn.sweep(blas, {"x": [1]}, executor=client)
                processes = [psutil.Process(), job, *job.children(recursive=True)]
                sockets = [s for process in processes for s in process.net_connections()]
        finally:
            for process in [job, *job.children(recursive=True)]:
                process.kill()
            job.wait()
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    assert result.value >= min(options["job_cpu"], len(os.sched_getaffinity(0)))


@pytest.fixture
def cluster(tmp_path):
    options = {"processes": False, "protocol": "tcp", "local_directory": str(tmp_path), **LOOPBACK}
    with distributed.LocalCluster(
        n_workers=0, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **options
    ) as cluster:
        yield cluster


def test_a_point_that_outlives_every_worker_is_given_up(cluster, tmp_path):
    def verb(x):
        (tmp_path / f"start-{time.time_ns()}").touch()
        time.sleep(1.5)
        return x

    def retire_each_worker_in_mid_point():
        for count in range(1, 4):
            deadline = time.monotonic() + 60
            while len(list(tmp_path.glob("start-*"))) < count and time.monotonic() < deadline:
                time.sleep(0.01)
            time.sleep(0.9)
            # As --lifetime does.
            (worker,) = [w for w in cluster.workers.values() if w.status.name == "running"]
            cluster.sync(worker.close_gracefully)
            cluster.scale(count + 1)

    cluster.scale(1)
    with distributed.Client(cluster) as client, ThreadPoolExecutor(1) as pool:
        retiring = pool.submit(retire_each_worker_in_mid_point)
        with pytest.raises(qn.QuenchedError, match=r"1 crashed.*started 3 times.*--lifetime"):
            qn.sweep(verb, {"x": [1]}, executor=client)
        retiring.result()


def test_a_worker_with_another_version_is_refused(cluster, tmp_path):
    # Metadata that comes first on the path is what the worker takes for its version.
    (tmp_path / "quenched-0.0.1.dist-info").mkdir()
    (tmp_path / "quenched-0.0.1.dist-info" / "METADATA").write_text(
        "Name: quenched\nVersion: 0.0.1"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny"]
    command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    command += ["--local-directory", str(tmp_path)]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}) as worker:
        try:
            with (
                distributed.Client(cluster, set_as_default=False) as client,
                pytest.raises(qn.QuenchedError, match=r"another version of quenched \(0\.0\.1\)"),
            ):
                qn.sweep(lambda x: x, {"x": [1, 2]}, tmp_path / "store", client)
        finally:
            worker.kill()
    assert not list(tmp_path.glob("store/*"))
