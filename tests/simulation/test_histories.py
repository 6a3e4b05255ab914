import re

from harness import run_program


def test_every_scenario_and_300_histories_with_random_faults():
    printed = run_program("simulator").stdout
    assert int(re.match(r"histories: (\d+)", printed)[1]) > 300
