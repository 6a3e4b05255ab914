import pytest
import torch

pytest.register_assert_rewrite("harness", "reference")
from harness import Project  # noqa: E402

torch.set_num_threads(1)


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.close()
