"""Every config that is shipped or shown loads, and passes the JSON Schema; every link leads somewhere."""

import json
import re

import jsonschema
import pytest
import yaml
from harness import ROOT, run_program

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALLEST = {
    "data": {"train": "absent.h5", "inputs": ["x"], "targets": ["y"]},
    "model": {"layers": [{"linear": 3}]},
    "train": {"loss": "mse"},
}


class EditorLoader(yaml.SafeLoader):
    """As in YAML 1.2, 1e-3 is a number."""


EditorLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[\d.]+e-?\d+$"), "0123456789")


def examples():
    for path in sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("examples/*/config.yaml")]):
        yield pytest.param(path.read_text(), id=str(path.relative_to(ROOT)))
    for page in PAGES:
        for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)):
            yield pytest.param(text, id=f"{page.name}-{number}")


def completed(text):
    """A page may show only the keys that it is about."""
    shown = yaml.load(text, EditorLoader)
    if "worker" in shown:
        return shown
    return SMALLEST | shown | {"data": SMALLEST["data"] | shown.get("data", {})}


@pytest.fixture(scope="module")
def schema():
    printed = json.loads(run_program("orchestrate", "schema").stdout)
    jsonschema.Draft7Validator.check_schema(printed)
    return jsonschema.Draft7Validator(printed)


def refusal(tmp_path, text, status=2):
    """The data is not there, so a config that loads gets as far as looking for a file."""
    (tmp_path / "config.yaml").write_text(text)
    return run_program("orchestrate", "-c", "config.yaml", "--dry-run", cwd=tmp_path, status=status).stderr


@pytest.mark.parametrize("text", list(examples()))
def test_every_config_loads_and_passes_the_schema(tmp_path, schema, text):
    config = completed(text)
    schema.validate(config)
    if "samples" in config["data"]["train"]:  # only its worker opens a file
        assert refusal(tmp_path, text, status=0) == ""
        return
    said = refusal(tmp_path, text if config == yaml.load(text, EditorLoader) else yaml.safe_dump(config))
    assert re.search(r"no file matches|No such file", said), said


@pytest.mark.parametrize(
    "mistake",
    [
        "train: {loss: mse, epoch: 3}",
        "train: {loss: mse, shards: 0}",
        "train: {loss: mse, optimizer: {name: sgd, betas: [0.9, 0.99]}}",
        "train: {loss: mse, optimizer: {momentum: 0.9}}",
        "model: {layers: [conv2d]}",
        "model: {layers: [{linear: 3, bias: false}]}",
        "model: {layers: [dropout: 1]}",
        "merge: {every: often}",
        "launch: {time: 240}",
        "data: {shuffle: sometimes}",
    ],
)
def test_the_schema_refuses_what_the_parser_does(tmp_path, schema, mistake):
    assert not schema.is_valid(completed(mistake))
    assert re.search(
        r"unknown key|missing key|expected", refusal(tmp_path, yaml.safe_dump(completed(mistake)))
    )


def test_the_reference_has_every_key(schema):
    reference = (ROOT / "docs/config.md").read_text()
    for section in schema.schema["properties"].values():
        for key in section.get("anyOf", [section])[0]["properties"]:
            assert re.search(rf"`{key}[`.]", reference), key


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
