"""The same work on a real cluster of worker processes on loopback."""

import os
import socket
import threading
import time
from functools import partial

import dask.array
import pytest
import threadpoolctl
from distributed import Client, LocalCluster

import workbench as wb
from workbench import scanner
from workbench.core import cluster as clusters
from workbench.core.parallel import thread_count


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
        env={"OPENBLAS_NUM_THREADS": "2"},
    ) as local:
        yield local


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


def tasks_run(cluster, prefix):
    known = cluster.scheduler.task_prefixes
    return sum(each.state_counts["memory"] for name, each in known.items() if prefix in name)


def fatal_once(events, name, marker):
    """Lazy events whose worker dies on the spot, the first time that it reads one of the later chunks."""
    home = os.getpid()

    def read(block, block_id=None):
        if os.getpid() != home and block_id[0] == 3 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    events = events.chunk(event=-(-events.sizes["event"] // 9))
    events[name].data = events[name].data.map_blocks(read, meta=events[name].data._meta)
    return events


def test_modules_equal_those_of_threads(maps, ring, cluster, client, assert_same, monkeypatch):
    monkeypatch.chdir(ring)  # which the workers' folder is not
    before = tasks_run(cluster, "alone")
    assert_same(scanner.map_modules(".", 6, 6), maps)
    assert tasks_run(cluster, "alone") >= before + 4


def test_cameras_equal_those_of_threads(models, scans, client, assert_same):
    assert_same(scanner.calibrate_modules(scans), models)


def test_a_task_uses_one_thread(client):
    def use():
        readers = dask.array.zeros(4, chunks=1).map_blocks(lambda block: block + threading.get_ident())
        blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
        return thread_count(), blas, set(readers.compute()) == {threading.get_ident()}, os.getpid()

    *used, process = dict(clusters.run_tasks({"task": use}))["task"]
    assert used == [1, {1}, True]
    assert process != os.getpid()


def test_the_command_takes_an_address(maps, ring, cluster, run_command, tmp_path, assert_same):
    before = tasks_run(cluster, "alone")
    address = cluster.scheduler_address
    done = run_command("crystals", "ring", "--rows", 6, "--cols", 6, "-o", "ring.nc", "--scheduler", address)
    assert (done.returncode, done.stderr) == (0, "")
    assert_same(wb.load(tmp_path / "ring.nc"), maps)
    assert tasks_run(cluster, "alone") >= before + 4


def test_locating_outlives_a_killed_worker(model, scans, cluster, client, tmp_path, assert_same, monkeypatch):
    monkeypatch.setattr(clusters, "_BATCH_BYTES", 1)
    events = scans["left"][["signals", "beam_x"]]
    lazy = (
        events.copy()
        .chunk(event=1000)
        .assign(beam_x=fatal_once(events, "beam_x", tmp_path / "killed")["beam_x"])
    )
    wb.save(wb.locate(model, lazy), tmp_path / "found.nc")
    assert (tmp_path / "killed").exists()
    assert tasks_run(cluster, "locate") >= 15
    assert_same(wb.load(tmp_path / "found.nc"), wb.locate(model, events))


def test_mapping_outlives_a_killed_worker(events_of, client, tmp_path, assert_same):
    whole = {"a": events_of(0), "b": events_of(1)}
    stack = scanner.map_modules(whole | {"b": fatal_once(whole["b"], "flood_x", tmp_path / "killed")})
    assert (tmp_path / "killed").exists()
    for name, events in whole.items():
        assert_same(scanner.select_module(stack, name), wb.map_crystals(events))


def test_a_task_that_kills_every_worker_fails_alone(cluster, client, monkeypatch):
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    bystanders = {n: lambda n=n: time.sleep(0.1) or n for n in range(3)}
    outcomes = dict(clusters.run_tasks({"fatal": lambda: time.sleep(0.05) or os._exit(1), **bystanders}))
    assert "killed several workers" in str(outcomes.pop("fatal"))
    assert outcomes == {0: 0, 1: 1, 2: 2}


def test_a_lost_cluster_ends_with_a_message(cluster):
    client = Client(cluster)
    results = clusters.run_tasks({n: partial(time.sleep, 0.2 * n) for n in range(6)})
    next(results)
    client.close()
    with pytest.raises(wb.WorkbenchError, match="cluster was lost"):
        list(results)


def test_a_wrong_address_is_named(monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:  # bound and not listening, so it refuses
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(wb.WorkbenchError, match="No Dask scheduler answers"), clusters.connected(address):
            pass
    with pytest.raises(wb.WorkbenchError, match="is empty"), clusters.connected(""):
        pass
    assert dask.array.ones(3).sum().compute() == 3  # Dask is back on threads
