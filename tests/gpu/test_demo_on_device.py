import subprocess
import sys

from harness import ROOT, run_program


def test_the_demo_learns(project, device):
    data = project.folder / "data"
    subprocess.run([sys.executable, ROOT / "scripts/synthetic_cosmology.py", data], check=True)
    settings = [
        f"data.train={data}/*-train-*.h5",
        f"data.valid={data}/synthetic-valid.h5",
        f"launch.device={device}",
    ]
    done = run_program(
        "orchestrate",
        "-c",
        ROOT / "configs/demo.yaml",
        "-w",
        project.folder / "work",
        *(f"--set={item}" for item in settings),
    )
    assert ("on GPUs" in done.stdout) == (device == "cuda")
    assert project.metrics()[-1]["valid_mae"] < 0.2  # a model that has learnt nothing has 0.48
