import subprocess
import sys

import pytest
import torch

from fsl_tui import Study
from fsl_tui.core.specs.parts import PartKind, built_in
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.running import JobContext
from tests.helpers import FLOAT32, TINY, refusal
from tests.invented import invent

MINE = """
from torch import nn
from widths import WIDTH

class Net(nn.Sequential):
    def __init__(self, depth=1):
        super().__init__(nn.Conv2d(3, WIDTH * depth, 5, 4), nn.BatchNorm2d(WIDTH * depth), nn.Flatten())
"""
IMAGES = torch.rand(4, 24, 24, 3, generator=torch.Generator().manual_seed(0))


def trained(lab, **fields):
    """The last run of a study, and its learner, with a checkpoint that differs from its initial weights."""
    invent(lab, Study(targets="a", sources="b", image_size=24, **TINY | fields))
    record, bench = lab.reader.record(lab.reader.runs()[-1].run.id), JobContext(lab.files, FLOAT32)
    pretrain = parse_job(record.job.spec).pretrain
    learner = bench.learner(pretrain.network)
    with torch.no_grad():
        for tensor in learner.state_dict().values():
            tensor += (0.1 * tensor.float().abs().mean() * torch.rand(tensor.shape)).to(tensor.dtype)
        learner.embed(IMAGES)  # moves BatchNorm's statistics
    bench.save_weights(pretrain.key, learner)
    return record.run.id, learner.eval()


def lines(cli, run):
    result = cli("checkpoint", "export", run, "--out", "it's here.safetensors")
    assert result.exit_code == 0, result.output
    assert "fsl_tui" not in result.stdout
    return result.stdout


def assert_same(found, expected):
    assert expected.std() > 0
    torch.testing.assert_close(
        found.flatten(1), expected.flatten(1), rtol=1e-3, atol=1e-4 * expected.abs().max()
    )


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize(
    "fields",
    [
        *({"archs": name} for name in built_in(PartKind.METHOD)),
        *({"backbones": name} for name in list(built_in(PartKind.BACKBONE))[1:]),
        {"backbones": "resnet18", "archs": "relation", "sets": "resnet18.small_stem=false"},
    ],
    ids=lambda fields: " ".join(fields.values()),
)
def test_the_printed_lines_load_the_same_network(stocked, cli, project, fields):
    run, learner = trained(stocked, **fields)
    exec(lines(cli, run), loaded := {})
    ours = learner.embed(IMAGES)
    assert_same(maps := loaded["backbone"](IMAGES.permute(0, 3, 1, 2)), ours.permute(0, 3, 1, 2))
    assert loaded.get("method_weights", {}).keys() == learner.method.state_dict().keys()
    if fields == {"archs": "relation"}:
        pairs = torch.cat([(maps[0] + maps[1]).expand_as(maps[2:]), maps[2:]], dim=1)
        assert_same(loaded["relation"](pairs), learner.method.scores(ours[None, None, :2], ours[None, 2:])[0])


@pytest.mark.slow
@torch.no_grad()
def test_a_users_backbone_loads_from_the_code_that_was_trained(stocked, cli, project, tmp_path):
    (project / "my-net.py").write_text(MINE)
    (project / "widths.py").write_text("WIDTH = 4")
    run, learner = trained(stocked, backbones="my-net.py:Net", sets="Net.depth=2", ida=True)
    (project / "widths.py").write_text("WIDTH = 5")
    torch.save(IMAGES.permute(0, 3, 1, 2), tmp_path / "images")
    program = f"{lines(cli, run)}\nimport torch\ntorch.save(backbone(torch.load('images')), 'features')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_same(torch.load(tmp_path / "features"), learner.embed(IMAGES))
    assert "before IDA" in cli("checkpoint", "export", run, "--out", "again").stderr


def test_a_run_without_weights_says_why(stocked, cli, project):
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    for run, words in ((1, "wasn't pre-trained"), (3, "is queued"), (4, "no run 4"), (10**30, "no run")):
        assert words in refusal(cli("checkpoint", "export", run, "--out", "weights"))
    invent(stocked, Study(targets="a", sources="b", **TINY))
    assert "doctor --repair" in refusal(cli("checkpoint", "export", 3, "--out", "weights"))
    assert not list(project.iterdir())


def test_an_imported_run_has_weights_if_its_bundle_had(stocked, cli, project):
    run, _ = trained(stocked, name="shared")

    def exported(*options):
        cli("study", "export", "shared", "--out", "bundle", *options)
        cli("study", "import", "bundle", "--workspace", "other")
        return cli("checkpoint", "export", run, "--out", "weights", "--workspace", "other")

    assert "--checkpoints" in refusal(exported())
    assert exported("--checkpoints").exit_code == 0
