"""Fixtures for all groups of tests. A group can be run alone, as `scripts/test -m GROUP` or by its folder."""

import pytest
import torch

pytest.register_assert_rewrite("clusters", "faults", "harness", "reference", "scripted")
from clusters import ClusterRun, GridEngine, Lsf, Slurm, make_long  # noqa: E402
from harness import Project, wait_for  # noqa: E402

torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker("cluster" if "clusters" in item.fixturenames else item.path.parent.name)


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def clusters():
    """Starts each kind of cluster when it is first asked for."""
    started = {}

    def get(name):
        if name not in started:
            started[name] = {"slurm": Slurm, "sge": GridEngine, "lsf": Lsf}[name]()
        return started[name]

    yield get
    for cluster in started.values():
        cluster.stop()


@pytest.fixture
def on(project, clusters):
    """on("slurm") puts the project on that cluster, which is emptied afterwards."""
    used = []

    def make(name):
        used.append(clusters(name))
        return ClusterRun(project, used[-1])

    yield make
    project.close()
    for cluster in used:
        cluster.reset()
        wait_for(lambda cluster=cluster: not cluster.queue(), "the queue to empty")


@pytest.fixture(scope="session")
def local_outcome(tmp_path_factory):
    """What every run on a cluster must arrive at."""
    local = make_long(Project(tmp_path_factory.mktemp("local")))
    local.run()
    return local.outcome()


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """What a run of make_many_rounds must arrive at, whatever happens to it."""
    from faults import make_many_rounds  # It needs psutil, which a GPU host may lack.

    project = make_many_rounds(Project(tmp_path_factory.mktemp("undisturbed")))
    project.run(program="shardtrain-worker")
    return project.outcome()
