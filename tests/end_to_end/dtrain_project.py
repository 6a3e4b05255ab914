"""A small text corpus, and a worker that is the perceptron with a script in front."""

import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import perceptron
import psutil
from clusters import write_script
from harness import BIN, PATIENCE, is_running, run_program, wait_for
from sparse_reference import cut_into_shards, merge, parse_merged

PERCEPTRON = shlex.join([sys.executable, "-S", perceptron.__file__])


def labelled_sentences(count, seed):
    """Five words each, of which most are good or most are bad."""
    rng = random.Random(seed)
    words = [f"{kind}{index}" for kind in ("good", "bad") for index in range(10)]
    sentences = [" ".join(rng.sample(words, 5)) for _ in range(count)]
    return sentences, ["1" if sentence.count("good") > 2 else "-1" for sentence in sentences]


class DtrainProject:
    def __init__(self, folder):
        self.folder, self.work = folder, folder / "work"
        self.environment = dict(os.environ)
        self.processes = []
        self.sentences, self.labels = labelled_sentences(302, seed=0)
        self.write("in", self.sentences)
        self.write("refs", self.labels)
        self.write("dtrain.ini", ["rate=0.1"])
        self.set_worker("")

    def write(self, name, lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def set_worker(self, commands):
        """`commands` come before the training. They see $output, its $task as "S.E", and `first_time`."""
        write_script(
            self.folder / "worker",
            f"""output=${{*: -1}}; task=${{output##*weights.}}; echo "$*" >>calls
            first_time() {{ mkdir "seen-$task" 2>/dev/null; }}
            hang() {{ sleep {PATIENCE} & echo $! >>hanging; wait; }}
            {commands}
            exec {PERCEPTRON} "$@" """,
        )

    def tasks(self):
        """The "S.E" of each call of the worker so far."""
        return [call.rpartition("weights.")[2] for call in self.lines("calls")]

    def await_hanging(self, count):
        """The children of the workers that have called `hang`."""
        wait_for(lambda: len(self.lines("hanging")) >= count, f"{count} hanging workers")
        return [psutil.Process(int(pid)) for pid in self.lines("hanging")[:count]]

    def await_accepted(self, percent):
        wait_for(lambda: f"{percent}% done" in self.command("status").stdout, f"{percent}% of the run")

    def arguments(self, arguments):
        usual = {"-c": "dtrain.ini", "-s": 3, "-e": 2, "-i": "in", "-r": "refs", "-d": "./worker"}
        kept = [word for flag in usual if flag not in arguments for word in (flag, usual[flag])]
        return [*map(str, kept), *map(str, arguments)]

    def command(self, *arguments, **options):
        return run_program("orchestrate", *arguments, cwd=self.folder, env=self.environment, **options)

    def run(self, *arguments, **options):
        return self.command(*self.arguments(arguments), **options)

    def start(self, *arguments):
        command = [BIN / "orchestrate", *self.arguments(arguments)]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=self.environment, **streams))
        return self.processes[-1]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def files(self, work="work"):
        return {path.name: path.read_bytes() for path in Path(self.folder, work).glob("[!.]*")}

    def merged(self, epoch, work="work"):
        return parse_merged(Path(self.folder, work, f"weights.{epoch}").read_bytes())

    def expected(self, epochs=2, shards=3, rule="l2 select_k 100000"):
        """The last merge of an undisturbed run, worked out without shardtrain."""
        data = [
            *zip(cut_into_shards(self.sentences, shards), cut_into_shards(self.labels, shards), strict=True)
        ]
        merged = []
        for _ in range(epochs):
            trained = [dict(merged) for _ in data]
            for weights, (sentences, labels) in zip(trained, data, strict=True):
                perceptron.train(weights, sentences, labels, rate=0.1)
            merged = merge(trained, rule)
        return merged


def accuracy(merged):
    weights = dict(merged)
    sentences, labels = labelled_sentences(500, seed=1)
    scores = [sum(weights.get(word, 0) for word in sentence.split()) for sentence in sentences]
    return sum(score * int(label) > 0 for score, label in zip(scores, labels, strict=True)) / len(scores)


def await_end_of(processes):
    wait_for(lambda: not any(map(is_running, processes)), "the workers' children to end")
