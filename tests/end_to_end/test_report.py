"""report.html, in headless Chromium."""

import itertools
import json
import os
import re
import shutil
import sys

import pytest
from faults import cut_short, kill_a_busy_worker, make_many_rounds, start_and_reach
from harness import METER, PATIENCE, ROOT, images, require, run_program, wait_for
from selenium import webdriver
from selenium.webdriver.common.by import By

OFFLINE = ["background-networking", "component-update", "sync", "quic", "gpu", "dev-shm-usage"]


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium") and shutil.which("chromedriver"), "Chromium and its driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [
        "--headless",
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1100,900",
    ]
    for flag in (
        flags + [f"--disable-{feature}" for feature in OFFLINE] + ["--no-sandbox"] * (os.geteuid() == 0)
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    options.proxy = webdriver.Proxy({"proxyType": "DIRECT"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


class Page:
    """A copy, far from its run. Opening it checks what must hold for every report."""

    def __init__(self, browser, project, work="work"):
        self.browser = browser
        self.path = project.folder / "laptop.html"
        shutil.copy(project.folder / work / "report.html", self.path)
        browser.get(self.path.as_uri())
        assert (
            browser.get_log("browser") == []
        )  # which would list a bad path, or an attempt to load something
        assert self.all("script, img, link, iframe, a, [src], [href]") == []
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        assert not re.search(r"\b(nan|inf)\b", self.path.read_text(errors="replace"))

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector="body"):
        return self.all(selector)[0].get_attribute("textContent")

    def rows(self, section):
        cells = "row => [...row.cells].map(cell => cell.textContent)"
        script = f"return [...document.querySelectorAll(arguments[0])].map({cells})"
        return self.browser.execute_script(script, f"#{section} tbody tr")

    def shares(self):
        keys = (key.text.rsplit(" ", 1) for key in self.all("#timeline .legend span"))
        return {phase: int(percent[:-1]) for phase, percent in keys}


def history(project):
    return json.loads((project.folder / "work/jobs/history.json").read_text())


@pytest.mark.parametrize(
    ("how", "rows", "device"),
    [
        ({}, 2, "CPU"),
        ({"program": "shardtrain-worker"}, 1, "CPU"),
        ({"ranks": 2}, 1, "2 ranks on the CPUs of"),
    ],
    ids=["orchestrate", "alone", "mpi"],
)
def test_it_shows_a_run(browser, project, how, rows, device):
    project.set(train={"shards": 2, "epochs": 3}, launch={"at_once": 2, "setup": "export TOKEN=hunter2"}).run(
        **how
    )
    page = Page(browser, project)
    assert "Finished 3 of 3 epochs, in 3 rounds" in page.text()
    points = [
        point.get_attribute("textContent").split() for point in page.all("svg[aria-label=Loss] .valid title")
    ]
    assert [float(words[0]) for words in points] == pytest.approx(
        [m["valid_loss"] for m in project.metrics()], rel=1e-3
    )
    assert len(page.all("#timeline .worker")) == rows
    assert sum(page.shares().values()) == pytest.approx(100, abs=3)
    assert page.all("#verdict code")
    ((_, found, tasks, *_),) = page.rows("devices")
    assert found.startswith(device)
    assert int(tasks) == (6 if "ranks" in how else 12)
    settings = dict(page.rows("config"))
    assert (settings["train.optimizer.lr"], settings["model.layers[7]"]) == ("0.003", "linear, out: 3")
    assert re.search(r"shardtrain 0\.1\.0\+\w+, LibTorch 2\.\d+", page.text("#versions"))
    assert "hunter2" not in page.path.read_text()


def test_it_is_refreshed_while_a_run_goes_on_and_lists_retries(browser, project):
    orchestrator = start_and_reach(make_many_rounds(project), 10, "-e", 100_000)
    assert "So far" in Page(browser, project).text()
    kill_a_busy_worker(project, orchestrator)
    wait_for(lambda: "killed by signal 9" in (project.folder / "work/report.html").read_text(), "the retry")
    orchestrator.terminate()
    orchestrator.wait(PATIENCE)
    page = Page(browser, project)
    ((_, task, _, cause),) = page.rows("retries")
    assert re.fullmatch(r"(training|validation) of shard \d in round \d+", task)
    assert "its worker was killed by signal 9" in cause
    assert len(page.all("#timeline .worker")) == 2
    assert page.all("#timeline .worker .phase3")


def test_slow_storage_is_named_with_the_setting_to_try(browser, project):
    project.write("train.h5", images(1000))
    slow = {"LD_PRELOAD": str(METER), "STORAGE_BYTES_PER_SECOND": "300000"}
    project.set(data={"prefetch": 0}, train={"epochs": 4}).run(env=os.environ | slow)
    assert re.search(
        r"Waiting for data took \d+% .* Try data.prefetch: 2", Page(browser, project).text("#verdict")
    )


def test_time_in_a_real_queue_is_shown(browser, project, on):
    run = on("slurm")
    project.set(merge={"every": "epoch"})
    run.cluster.hold_back(True)
    orchestrator = project.start("-e", 1, env=run.environment)
    wait_for(lambda: run.jobs("pending"), "a job in the queue")
    run.cluster.hold_back(False)
    assert orchestrator.wait(PATIENCE) == 0
    page = Page(browser, project)
    assert page.all("#timeline .worker .phase5")
    assert page.shares()["queue"] > 0


def test_a_wait_in_the_queue_is_shown_while_it_lasts(browser, project, on):
    run = on("slurm")
    project.run("-e", 1, "--launcher", "local")
    run.cluster.hold_back(True)
    orchestrator = project.start("-e", 2, env=run.environment)
    wait_for(lambda: "Waiting in the queue took" in (project.folder / "work/report.html").read_text(), "it")
    assert "So far 1 of 2 epochs" in Page(browser, project).text()
    run.cluster.hold_back(False)
    assert orchestrator.wait(PATIENCE) == 0


def test_names_and_messages_stay_text(browser, project):
    trick = "<img src=x onerror=alert(1)>\"'&amp;<style>"
    failing = f"import sys; print({trick!r}); sys.exit(1)"
    project.write(f"{trick}.h5", {trick: project.train["x"], "y": project.train["y"]})
    project.set(data={"train": f"{trick}.h5", "valid": None, "inputs": [trick]}).run("-e", 1, work=trick)
    project.run(
        "--set",
        "launch.retries=0",
        "--set",
        f"launch.prefix={json.dumps([sys.executable, '-c', failing])}",
        work=trick,
        status=1,
    )
    page = Page(browser, project, trick)
    assert page.text("h1") == trick
    assert "Failed after 1 of 2 epochs" in page.text()
    assert trick in page.text(".failure")
    assert dict(page.rows("config"))["data.train.files"] == f"{trick}.h5"


def test_a_resumed_run_goes_on_in_the_same_picture(browser, project):
    project.run("-e", 2)
    before = history(project)["seconds"]
    project.run("-e", 4, program="shardtrain-worker")
    page = Page(browser, project)
    assert len(page.all("svg[aria-label=Loss] .train circle")) == 4
    assert len(page.all("#timeline .resume")) == 1
    assert history(project)["starts"][1]["at"] >= before


@pytest.mark.parametrize(
    "damage", [None, cut_short, os.remove], ids=["whole", "damaged", "as first released"]
)
def test_the_command_writes_it_from_what_a_run_has_left(browser, project, damage):
    project.set(launch={"retries": 7}).run()
    if damage:
        damage(project.folder / "work/jobs/history.json")
    (project.folder / "work/report.html").unlink()
    done = run_program("orchestrate", "report", cwd=project.folder)
    assert ("history.json is damaged" in done.stderr) == (damage is cut_short)
    page = Page(browser, project)
    assert len(page.all("svg[aria-label=Loss] .train circle")) == (1 if damage else 2)
    assert dict(page.rows("config"))["launch.retries"] == "7"
    assert ("Not recorded" in page.text("#retries")) == bool(damage)
    project.run("-e", 3)
    assert len(Page(browser, project).all("svg[aria-label=Loss] .train circle")) == (2 if damage else 3)


def test_what_the_command_refuses(project):
    def refusal(*arguments):
        return run_program("orchestrate", "report", *arguments, cwd=project.folder, status=2).stderr

    assert "is not a shardtrain work directory" in refusal()
    project.run()
    assert "ends in .html" in refusal("-o", "work/model.safetensors")


def test_it_stays_readable_with_1000_shards_and_10000_rounds(browser, project):
    project.run()
    run_program(ROOT / "build/bin/large-run", project.folder / "work")
    run_program("orchestrate", "report", cwd=project.folder)
    page = Page(browser, project)
    assert page.path.stat().st_size < 500_000
    assert browser.execute_script("return document.body.scrollHeight") < 3500
    labels = [label for label in page.all("#timeline text") if label.text.startswith("workers")]
    assert (labels[0].text, labels[-1].text) == ("workers 1 to 16", "workers 993 to 1000")
    boxes = [label.rect for label in labels]
    assert all(above["y"] + 11 <= below["y"] for above, below in itertools.pairwise(boxes))
    assert "10,000 attempts gave no result" in page.text("#retries")
    assert len(page.rows("devices")) == 1000


def test_runs_are_compared_in_one_table_and_one_set_of_curves(browser, project):
    project.run(work="a<b>", program="shardtrain-worker")
    project.run("-s", 2, "-e", 3, work="two", program="shardtrain-worker")
    runs = ["-w", "a<b>", "-w", "two"]
    run_program("orchestrate", "report", *runs, "-o", "two/report.html", cwd=project.folder)
    page = Page(browser, project, "two")
    headings, *rows = (
        [cell.text for cell in row.find_elements(By.CSS_SELECTOR, "th, td")] for row in page.all("#runs tr")
    )
    columns = dict(zip(headings, zip(*rows, strict=True), strict=True))
    assert (columns["run"], columns["epochs"], columns["train.shards"]) == (
        ("a<b>", "two"),
        ("2/2", "3/3"),
        ("1", "2"),
    )
    assert float(columns["valid loss"][1]) == pytest.approx(
        project.metrics("two")[-1]["valid_loss"], rel=1e-3
    )
    assert "train.batch_size" not in columns
    loss = '#curves svg[aria-label="validation loss"]'
    assert [len(page.all(f"{loss} .run{number} circle")) for number in (0, 1)] == [2, 3]

    lines = run_program("orchestrate", "status", *runs, cwd=project.folder).stdout.splitlines()
    assert [re.split("  +", line) for line in lines] == [
        [row[0], state, *row[1:]]
        for row, state in zip([headings, *rows], ["state", "finished", "finished"], strict=True)
    ]
    statuses = json.loads(run_program("orchestrate", "status", "--json", *runs, cwd=project.folder).stdout)
    assert [status["epoch"] for status in statuses] == [2, 3]
