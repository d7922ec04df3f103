import shutil
from contextlib import ExitStack

import pytest

from fsl_tui import Lab
from tests.helpers import write_pack
from tests.invented import invent


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return tmp_path_factory.mktemp("template") / "workspace"


@pytest.fixture
def prepared(template, home):
    """A lab with a, b, c and a study's invented results. They are made once for a module, and copied."""

    def lab(study, accuracies):
        if not template.exists():
            with Lab(template) as first:
                for seed, name in enumerate("abc"):
                    first.data.add(write_pack(template.with_name(f"{name}.npz"), seed=seed), name)
                invent(first, study, accuracies=accuracies)
        shutil.copytree(template, home)
        return stack.enter_context(Lab())

    with ExitStack() as stack:
        yield lab
