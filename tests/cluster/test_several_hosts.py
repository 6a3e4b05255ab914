"""Runs on three Slurm nodes whose views of the work directory are late, against local runs."""

import re
import subprocess
import sys

import pytest
import torch
from clusters import ClusterRun, write_script
from harness import PATIENCE, wait_for
from test_script import PLAN, RICH, alone, variables
from three_hosts import NODES, ThreeHosts


@pytest.fixture
def run(project):
    (project.folder / "work").mkdir()
    cluster = ThreeHosts(project.folder / "work")
    made = ClusterRun(project, cluster)
    for environment in (cluster.variables, made.environment):
        environment |= {"OMPI_MCA_btl": "self,tcp"}
    project.set(train={"epochs": 3}, merge={"every": 3}, launch={"worker_timeout": "8s", "file_grace": "20s"})
    yield made
    project.close()
    cluster.stop()


def local_run(project):
    project.run("--launcher", "local", work="local")
    return project.outcome("local")


def finish(run):
    """A job of a lost node may stay in the queue."""
    run.brake.unlink()
    said = run.process.communicate(timeout=PATIENCE)[1]
    assert run.process.returncode == 0, said
    return said


def await_round(project, number):
    wait_for(lambda: project.last_round() >= number, f"round {number}")


def test_a_nodes_view_is_late_and_its_times_are_coarse(run, project):
    name = project.folder / "work/new"
    look = f"test -e {name} || echo absent; ls {name.parent}"
    # The file is made from another node, between two looks.
    make = " ".join([*run.cluster.on("node2"), "touch", str(name)])
    first = " ".join([*run.cluster.on("node1"), "bash", "-c", f"'{look}'"])
    assert run.cluster.run("bash", "-c", f"{first}; {make}; {first}") == "absent\nabsent\n"
    wait_for(lambda: run.cluster.shell("node1", look) == "new\n", "the file to show")
    assert ".000000000 " in run.cluster.shell("node1", f"stat -c %y {name}")


def test_files_mode_outlives_a_lost_node_and_one_that_is_cut_off(run, project):
    project.set(train={"epochs": 6})
    run.start()
    run.await_workers(3)
    await_round(project, 1)
    run.cluster.lose("node1")
    await_round(project, project.last_round() + 2)
    run.cluster.set_reachable("node2", False)
    run.await_log("on node2 has shown no progress")
    await_round(project, project.last_round() + 1)
    run.cluster.set_reachable("node2", True)
    finish(run)
    assert set(re.findall(r"on (node\d) has joined", run.log())) == set(NODES)
    assert project.outcome() == local_run(project)


def test_a_split_merge_under_an_orchestrator_that_is_a_job(run, project):
    layers = ["flatten", {"linear": 4000}, "batch_norm", "relu", {"linear": 3}]
    project.set(model={"layers": layers}, train={"epochs": 2}, merge={"split_above": "1M"})
    run.submit()
    run.brake.unlink()
    wait_for(lambda: not run.cluster.queue(), "the queue to empty")
    assert (
        len(set(re.findall(r"# on (node\d)(?=[^#]*of the merge in round \d+: done)", project.worker_logs())))
        == 2
    )
    assert project.outcome() == local_run(project)


def test_a_script_outlives_a_lost_node(run, project):
    alone(project, RICH, flags=[*PLAN, "-w", "local"])
    flags = [*PLAN, "--launcher", "slurm", "--set", "launch.poll_interval=0.2s", "--", sys.executable, RICH]
    run.brake.touch()
    run.process = subprocess.Popen(
        [run.tools / "orchestrate", *flags],
        cwd=project.folder,
        env=variables(run.environment),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    project.processes.append(run.process)
    run.await_workers(3)
    await_round(project, 2)
    run.cluster.lose("node1")
    finish(run)
    assert project.outcome() == project.outcome("local")


@pytest.mark.parametrize("mode", ["mpi_gradients", "mpi_weights"])
def test_ranks_on_several_hosts_outlive_a_lost_node(run, project, mode):
    show = ["sh", "-c", 'echo "a rank on $(hostname)"; exec "$@"', "-"]
    project.set(train={"shards": 2, "epochs": 6}, merge={"mode": mode}, launch={"prefix": show})
    run.start()
    await_round(project, 1)
    run.cluster.lose("node2")
    finish(run)
    assert "2 MPI ranks" in run.log()
    assert set(re.findall("^a rank on (.*)", project.worker_logs(), re.M)) == set(NODES)
    project.run("--launcher", "local", work="local")
    torch.testing.assert_close(project.weights(), project.weights("local"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("launcher", "agent", "variable", "slots"),
    [
        ("lsf", "blaunch", "LSB_DJOB_HOSTFILE", "node1\nnode2\nnode2\nnode3\n"),
        ("blaunch", "blaunch", "LSB_DJOB_HOSTFILE", "node1\nnode2\nnode2\nnode3\n"),
        (
            "sge",
            "qrsh",
            "PE_HOSTFILE",
            "node1 2 all.q@node1 UNDEFINED\nnode2 4 all.q@node2 0,0\nnode3 2 all.q@node3 UNDEFINED\n",
        ),
    ],
    ids=["lsf", "blaunch", "sge"],
)
def test_mpiexec_starts_the_ranks_where_lsf_and_grid_engine_have_put_the_job(
    run, project, launcher, agent, variable, slots
):
    """A dry run's script is started by hand. Stand-ins for the agents pass commands through pipes."""
    (project.folder / "slots").write_text(slots)
    write_script(
        run.tools / agent,
        f'while [[ $1 == -* ]]; do shift; done\ncd {project.folder}\necho "${{@:2}}" >$1\ncat $1.out',
    )
    environment = run.environment | {
        variable: str(project.folder / "slots"),
        "LSB_JOBID": "1",
        "LSB_JOBINDEX": "1",
        "JOB_ID": "1",
        "SGE_TASK_ID": "1",
    }
    run.cluster.variables |= environment
    for node in NODES[1:]:
        run.cluster.run("mkfifo", project.folder / node, project.folder / f"{node}.out")
        run.cluster.spawn(node, "sh", "-c", f"sh <{project.folder}/{node} >{project.folder}/{node}.out")
    project.set(
        train={"shards": 4},
        merge={"mode": "mpi_weights"},
        launch={"cpus": 2, "prefix": ["sh", "-c", 'echo "rank $OMPI_COMM_WORLD_RANK on $(hostname)"']},
    )
    shown = run.run("--launcher", launcher, "--dry-run").stdout
    (project.folder / "work/logs").mkdir()
    script = shown[shown.index("#!/bin/bash") :].partition("# Each poll")[0]
    job_and_slot = ["1", "0"]  # Only a step's script reads these.
    command = [*run.cluster.on("node1"), "bash", "-c", script, "-", *job_and_slot]
    run.cluster.run(*command, timeout=PATIENCE, check=False)
    started = sorted(re.findall(r"^rank \d on (.*)", project.worker_logs(), re.M))
    assert started == ["node1", "node2", "node2", "node3"], project.worker_logs()
