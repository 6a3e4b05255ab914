"""Private clusters for tests: real Slurm, real Grid Engine and a stand-in for LSF."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BIN, ROOT, WITH_DROPOUT, require, run_program, wait_for

SANDBOXES = ROOT / "tests/cluster"
MPI_ON_ONE_HOST = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
QUICK = {"poll_interval": "0.2s", "file_grace": "5s"}


def is_installed(*programs):
    return all(shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin") for program in programs)


class Cluster:
    """Commands for a test to act as the cluster's users and administrators do."""

    def __init__(self):
        # Slurm needs a short path that everyone may search.
        self.folder = Path(tempfile.mkdtemp(prefix="shardtrain-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.variables = {}

    def run(self, *command, check=True, **options):
        environment = os.environ | self.variables
        done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def start_sandbox(self, script, names):
        self.sandbox = SANDBOXES / script
        self.run(self.sandbox, "start", self.folder)
        shown = self.run("bash", "-c", 'eval "$("$0" env "$1")"; env -0', self.sandbox, self.folder)
        self.variables = {
            n: v for n, _, v in (line.partition("=") for line in shown.split("\0")) if n in names
        }

    def stop(self):
        self.run(self.sandbox, "stop", self.folder)
        shutil.rmtree(self.folder)


class Slurm(Cluster):
    launcher, submit_command, query_command = "slurm", "sbatch", "squeue"

    def __init__(self, conf=""):
        require(
            is_installed("slurmctld", "slurmd", "sbatch", "munged"),
            "slurmctld, slurmd, slurm-client and munge",
        )
        super().__init__()
        self.variables = {"SLURM_SANDBOX_CONF": conf}
        self.start_sandbox("slurm-sandbox", ["SLURM_CONF"])

    def queue(self):
        return self.run("squeue", "-h", "-r", "-o", "%i").split()

    def submit_bystander(self):
        return self.run("sbatch", "--parsable", "--hold", "-o", "/dev/null", "--wrap", "true").strip()

    def cancel(self, job):
        self.run("scancel", job)

    def requeue(self, job):
        self.run("scontrol", "requeue", job)
        wait_for(lambda: "PENDING" in self.run("squeue", "-h", "-j", job, "-o", "%T"), "the requeue")
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)

    def hold_back(self, is_held):
        self.run("scontrol", "update", "PartitionName=main", f"State={'DOWN' if is_held else 'UP'}")

    def reset(self):
        self.run("scancel", "--me")
        self.hold_back(False)


class GridEngine(Cluster):
    launcher, submit_command, query_command = "sge", "qsub", "qstat"

    def __init__(self):
        is_ready = (
            os.geteuid() == 0
            and Path("/usr/lib/gridengine/sge_execd").exists()
            and is_installed("ip", "qsub")
        )
        require(is_ready, "root, gridengine-master, gridengine-exec, gridengine-client and iproute2")
        super().__init__()
        self.start_sandbox(
            "sge-sandbox", ["SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT", "PATH"]
        )

    def queue(self):
        return [line.split()[0] for line in self.run("qstat", "-g", "d").splitlines()[2:]]

    def submit_bystander(self):
        return self.run("qsub", "-terse", "-h", "-b", "y", "true").strip()

    def cancel(self, job):
        self.run("qdel", job)

    def requeue(self, job):
        self.run("qmod", "-f", "-rj", job)

    def hold_back(self, is_held):
        self.run("qmod", "-d" if is_held else "-e", "all.q")

    def reset(self):
        self.run("qdel", "-u", "*", check=False)
        self.hold_back(False)


class Lsf(Cluster):
    launcher, submit_command, query_command = "lsf", "bsub", "bjobs"

    def __init__(self):
        super().__init__()
        stand_in = shlex.join([sys.executable, "-S", str(SANDBOXES / "lsf_stand_in.py"), str(self.folder)])
        for name in ("bsub", "bjobs", "bkill", "stage", "blaunch", "jsrun"):
            write_script(
                self.folder / name, f'echo {name} "$@" >>{self.folder}/calls; exec {stand_in} {name} "$@"'
            )
        self.variables = {"PATH": f"{self.folder}:{os.environ['PATH']}"}
        self.set_site()

    def set_site(self, **settings):
        (self.folder / "site.new").write_text(json.dumps(settings))
        (self.folder / "site.new").replace(self.folder / "site.json")

    def calls(self, name):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(name)]

    def queue(self):
        answer = self.run("bjobs", "-json", "-o", "jobid", check=False)
        return [record["JOBID"] for record in json.loads(answer)["RECORDS"]] if answer else []

    def submit_bystander(self):
        script = "#BSUB -J other\n#BSUB -o /dev/null\nexec sleep 600"
        return self.run("bsub", input=script).split("<")[1].split(">")[0]

    def cancel(self, job):
        self.run("bkill", job)

    def requeue(self, job):
        self.run("stage", job, "SIGKILL", "reason=requeue")

    def hold_back(self, is_held):
        self.set_site(slots=0 if is_held else 8)

    def reset(self):
        self.run("bkill", "0")
        self.set_site()
        (self.folder / "calls").write_text("")

    def stop(self):
        shutil.rmtree(self.folder)


def write_script(path, commands):
    path.with_suffix(".new").write_text(f"#!/bin/bash\n{commands}\n")
    path.with_suffix(".new").chmod(0o755)
    path.with_suffix(".new").replace(path)


def make_long(project):
    """84 rounds on three shards."""
    return project.set(
        model={"layers": WITH_DROPOUT}, train={"shards": 3, "epochs": 12, "batch_size": 5}, merge={"every": 1}
    )


class ClusterRun:
    """A project on a cluster. Its merges can be slowed, so that the run outlasts what a test does to it."""

    def __init__(self, project, cluster):
        self.project, self.cluster = make_long(project), cluster
        project.set(launch={"launcher": cluster.launcher, **QUICK})
        self.tools = project.folder / "tools"
        self.tools.mkdir()
        cluster.variables |= MPI_ON_ONE_HOST
        self.environment = os.environ | cluster.variables
        self.real_path = self.environment["PATH"]
        self.environment["PATH"] = f"{self.tools}:{self.real_path}"

        self.brake = project.folder / "brake"
        for program in ("orchestrate", "shardtrain-worker"):
            shutil.copy(BIN / program, self.tools)
        wait = f"for _ in {{1..20}}; do [[ ! -e {self.brake} ]] || sleep 0.05; done"
        write_script(self.tools / "shardtrain-averager", f'{wait}; exec {BIN}/shardtrain-averager "$@"')

    def wrap(self, name, commands):
        """Puts a script before a scheduler's command, which it can call as `real`."""
        real = shutil.which(name, path=self.real_path)
        write_script(self.tools / name, f'cd {self.project.folder}; real() {{ {real} "$@"; }}\n{commands}')

    def run(self, *arguments, **options):
        return self.project.run(
            *arguments, program=self.tools / "orchestrate", env=self.environment, **options
        )

    def start(self, *arguments, **options):
        self.brake.touch()
        self.process = self.project.start(
            *arguments, program=self.tools / "orchestrate", env=self.environment, **options
        )
        return self.process

    def submit(self, *arguments, **options):
        self.brake.touch()
        return self.command("submit", *self.project.arguments(arguments, "work"), **options)

    def command(self, *arguments, **options):
        return run_program(
            self.tools / "orchestrate", *arguments, cwd=self.project.folder, env=self.environment, **options
        )

    def finish(self):
        """Lets the run end, and returns its warnings."""
        self.brake.unlink()
        warnings = self.process.communicate(timeout=180)[1]
        assert self.process.returncode == 0, warnings
        assert self.cluster.queue() == []
        return warnings

    def jobs(self, *states):
        """As the orchestrator last saw them."""
        try:
            jobs = json.loads((self.project.folder / "work/pool/status.json").read_text())["jobs"]
        except FileNotFoundError:
            jobs = []
        return [job for job in jobs if job["state"] in states]

    def await_workers(self, count, other_than=()):
        def ids():
            assert self.process is None or self.process.poll() is None, self.process.stderr.read()
            found = [job["id"] for job in self.jobs("working", "idle") if job["id"] not in other_than]
            return len(found) >= count and found

        return wait_for(ids, f"{count} workers")

    def log(self):
        path = self.project.folder / "work/logs/run.log"
        return path.read_text() if path.exists() else ""

    def await_log(self, text):
        wait_for(lambda: text in self.log(), f"'{text}' in the log")

    def worker_logs(self):
        return [path.read_text() for path in sorted((self.project.folder / "work/logs").glob("worker-*"))]

    process = None
