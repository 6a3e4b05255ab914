"""Stands in for LSF 10.1's bsub, bjobs, bkill, blaunch and jsrun, following IBM's command reference.

Usage: lsf_stand_in.py STATE_DIR COMMAND ARGUMENT...

Each job has an entry in STATE_DIR/jobs.json and a process that runs it. STATE_DIR/site.json holds the site's
settings, which tests may change at any time. Options that shardtrain should not use are refused.
"""

import argparse
import contextlib
import fcntl
import fnmatch
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

STATE = Path(sys.argv[1])
SITE = {"slots": 8, "max_array": 1000, "max_jobs": 1000, "reads_stdin": True, "index_in_id": False}
SITE["hosts"] = {}  # slots by name; jobs then get a host name of their own, which needs root
ENDED = ("DONE", "EXIT")


def site():
    return SITE | json.loads((STATE / "site.json").read_text())


def fail(message):
    print(message, file=sys.stderr)
    sys.exit(255)


@contextlib.contextmanager
def locked_jobs():
    with (STATE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        path = STATE / "jobs.json"
        before = path.read_text() if path.exists() else "[]"
        jobs = json.loads(before)
        yield jobs
        if json.dumps(jobs) != before:
            path.with_suffix(".new").write_text(json.dumps(jobs))
            path.with_suffix(".new").replace(path)


def select(jobs, text):
    number, _, index = text.rstrip("]").partition("[")
    return [job for job in jobs if number in ("0", str(job["id"])) and index in ("", str(job["index"]))]


def bsub(arguments):
    parser = argparse.ArgumentParser("bsub", allow_abbrev=False)
    for option in ("-J", "-o", "-q", "-P", "-gpu", "-n", "-M", "-W", "-wa", "-wt", "-w"):
        parser.add_argument(option)
    parser.add_argument("-R", action="append")
    parser.add_argument("command", nargs="?")
    options = parser.parse_args(arguments)
    if options.command:
        script = options.command  # goes through a shell, and its #BSUB lines are not read
    elif site()["reads_stdin"]:
        script = sys.stdin.read()
        directives = [word for line in re.findall(r"^#BSUB (.*)", script, re.M) for word in shlex.split(line)]
        options = parser.parse_args(directives + arguments)
    else:
        fail("Request aborted by esub. Job not submitted.")

    name, size = re.fullmatch(r"([-.\w]+)(?:\[1-(\d+)\])?", options.J).groups()
    indices = range(1, int(size) + 1) if size else [0]
    if options.q not in (None, "normal"):
        fail(f"{options.q}: No such queue. Job not submitted.")
    if len(indices) > site()["max_array"]:
        fail("Job array index too large. Job not submitted.")
    while True:
        with locked_jobs() as jobs:
            if sum(job["stat"] not in ENDED for job in jobs) + len(indices) <= site()["max_jobs"]:
                number, first = max((job["id"] for job in jobs), default=100) + 1, len(jobs)
                jobs += [{"id": number, "index": i, "name": name, "stat": "PEND"} for i in indices]
                break
        print(
            "User <u>: Pending job threshold reached. Retrying in 60 seconds...", file=sys.stderr, flush=True
        )
        time.sleep(60)
    for position in range(first, first + len(indices)):
        if os.fork() == 0:
            os.setsid()
            for descriptor in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            if os.fork() == 0:
                supervise(position, script, options)
            os._exit(0)
        os.wait()  # until the job has left bsub's process group, which the caller may end
    print(f"Job <{number}> is submitted to default queue <normal>.", flush=True)


def supervise(position, script, options):
    while job := await_dispatch(
        position, options.w, re.findall(r"hname!='(.*?)'", " ".join(options.R or []))
    ):
        variables = {"LSB_JOBID": str(job["id"]), "LSB_JOBINDEX": str(job["index"])}
        variables["LSB_MCPU_HOSTS"] = "node1 4 node2 4"
        log = Path(options.o.replace("%J", str(job["id"])).replace("%I", str(job["index"])))
        on_host = (
            ["unshare", "--uts", "sh", "-c", 'hostname "$0"; exec "$@"', job["host"]] if job["host"] else []
        )
        with log.open("a") as output:
            process = subprocess.Popen(
                [*on_host, "/bin/bash", "-c", script],
                env=os.environ | variables,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        with locked_jobs() as jobs:
            jobs[position]["pid"] = process.pid
            if "reason" in jobs[position]:  # killed just as it started
                os.killpg(process.pid, signal.SIGKILL)
        code = process.wait()
        with locked_jobs() as jobs:
            job = jobs[position]
            del job["pid"]
            if job.get("reason") == "requeue":
                job["stat"] = "PEND"
                del job["reason"]
                continue
            job |= {"stat": "DONE" if code == 0 else "EXIT", "code": code if code >= 0 else 128 - code}
        return


def await_dispatch(position, dependency, excluded):
    while True:
        with locked_jobs() as jobs:
            job = jobs[position]
            if job["stat"] in ENDED:
                return None
            awaited = select(jobs, re.fullmatch(r"ended\((\d+)\)", dependency)[1]) if dependency else []
            if any(other["stat"] not in ENDED for other in awaited):
                job["pend_reason"] = "Job dependency condition not satisfied;"
            elif sum(other["stat"] not in ("PEND", *ENDED) for other in jobs) >= site()["slots"]:
                job["pend_reason"] = "Job slot limit reached: 1 host;"
            else:
                taken = [other.get("host") for other in jobs if other["stat"] == "RUN"]
                free = (
                    host
                    for host, slots in site()["hosts"].items()
                    if host not in excluded and taken.count(host) < slots
                )
                job |= {"stat": "RUN", "pend_reason": "", "host": next(free, None)}
                return job
        time.sleep(0.1)


def bjobs(arguments):
    parser = argparse.ArgumentParser("bjobs", allow_abbrev=False)
    parser.add_argument("-a", action="store_true")
    parser.add_argument("-json", action="store_true", required=True)
    parser.add_argument("-J", default="*")
    parser.add_argument("-o", required=True)
    options = parser.parse_args(arguments)
    with locked_jobs() as jobs:
        shown = [
            j for j in jobs if fnmatch.fnmatch(j["name"], options.J) and (options.a or j["stat"] not in ENDED)
        ]
    if not shown:
        fail(f"Job <{options.J}> is not found")
    records = []
    for job in shown:
        index = f"[{job['index']}]" if job["index"] else ""
        fields = {
            "jobid": f"{job['id']}{index if site()['index_in_id'] else ''}",
            "jobindex": job["index"],
            "job_name": job["name"] + index,
            "stat": job["stat"],
            "exit_code": job.get("code") or "",
            "exit_reason": job.get("reason", "") if job["stat"] == "EXIT" else "",
            "pend_reason": job.get("pend_reason", ""),
        }
        records.append({field.upper(): str(fields[field]) for field in options.o.split()})
    print(json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2))


def act(ids, number, **changes):
    """Sends a signal to running jobs, and notes changes. With a reason, pending jobs end."""
    with locked_jobs() as jobs:
        for text in ids:
            live = [job for job in select(jobs, text) if job["stat"] not in ENDED]
            if not live:
                print(f"Job <{text}>: Job has already finished", file=sys.stderr)
            for job in live:
                job |= changes
                if "pid" in job:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(job["pid"], number)
                elif job["stat"] == "PEND" and "reason" in changes:
                    job["stat"] = "EXIT"


def bkill(arguments):
    if arguments[0] == "-s":
        return act(arguments[2:], signal.Signals["SIG" + arguments[1]])
    act(arguments, signal.SIGINT, reason="TERM_OWNER: job killed by owner")
    time.sleep(0.2)
    return act(arguments, signal.SIGKILL)


def stage(arguments):
    """What only the cluster itself does: stage ID SIGNAL KEY=VALUE..."""
    act(arguments[:1], signal.Signals[arguments[1]], **dict(pair.split("=", 1) for pair in arguments[2:]))


def blaunch(arguments):
    host, *command = arguments
    if host not in os.environ["LSB_MCPU_HOSTS"].split()[::2]:
        fail(f"{host} is not in the allocation")
    os.execvp("sh", ["sh", "-c", "exec " + " ".join(command)])


def jsrun(arguments):
    parser = argparse.ArgumentParser("jsrun")
    for option in ("-n", "-a", "-c", "-g"):
        parser.add_argument(option, type=int, required=True)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    command = parser.parse_args(arguments).command
    os.execvp(command[0], command)


COMMANDS = {command.__name__: command for command in (bsub, bjobs, bkill, stage, blaunch, jsrun)}
COMMANDS[sys.argv[2]](sys.argv[3:])
