import pytest
from harness import BIN, MPIRUN, run_program


@pytest.mark.parametrize("program", ["unit-tests", "device-tests"])
def test_doctest_program(program, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Spinning threads crawl while other tests use the cores.
    assert "Status: SUCCESS" in run_program(program).stdout


def test_the_mpi_group():
    assert "Status: SUCCESS" in run_program(*MPIRUN, "-n", 1, BIN / "mpi-tests", "--no-colors").stdout
