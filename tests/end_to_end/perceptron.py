"""A sparse perceptron with dtrain's flags. An input line is words, and its reference is 1 or -1."""

import argparse
import gzip
import sys
from pathlib import Path


def lines_of(path):
    content = Path(path).read_bytes()
    return (gzip.decompress(content) if path.endswith(".gz") else content).decode().splitlines()


def train(weights, sentences, labels, rate):
    """One pass, which changes `weights` and returns the number of mistakes."""
    mistakes = 0
    for sentence, label in zip(sentences, map(int, labels), strict=True):
        if label * sum(weights.get(word, 0) for word in sentence.split()) <= 0:
            mistakes += 1
            for word in sentence.split():
                weights[word] = weights.get(word, 0) + rate * label
    return mistakes


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("-c", "--input", "--refs", "--output"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--input_weights")
    given = parser.parse_args()

    rate = float(dict(line.split("=") for line in lines_of(given.c))["rate"])
    start = lines_of(given.input_weights) if given.input_weights else []
    weights = {name: float(value) for name, value in map(str.split, start)}
    mistakes = train(weights, lines_of(given.input), lines_of(given.refs), rate)
    Path(given.output).write_text("".join(f"{name} {value!r}\n" for name, value in weights.items()))
    print(mistakes, "mistakes", file=sys.stderr)


if __name__ == "__main__":
    main()
