import hashlib
import json
import random
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import pytest

from fsl_tui import InputError
from fsl_tui.study.exchange import bundle_file as bundle
from tests.helpers import dump, refusal
from tests.released.conftest import BUNDLES
from tests.study.views import views

GOOD = BUNDLES[0]


def members():
    with ZipFile(GOOD) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, found, packing=ZIP_DEFLATED, **fields):
    """With checksums that match, as someone who edits a bundle on purpose would give it."""
    hashes = {name: hashlib.sha256(own).hexdigest() for name, own in found.items() if name != bundle.MANIFEST}
    manifest = json.loads(found[bundle.MANIFEST]) | {"files": hashes} | fields
    with ZipFile(path, "w", packing) as archive:
        for name, content in (found | {bundle.MANIFEST: json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return path


def edited(table, change):
    """In its first row."""
    found = members()
    first, rest = found[f"tables/{table}.jsonl"].split(b"\n", 1)
    row = json.loads(first)
    row |= change(row) if callable(change) else change
    return found | {f"tables/{table}.jsonl": json.dumps(row).encode() + b"\n" + rest}


@pytest.fixture
def refused(lab, cli, tmp_path):
    def files():
        return {path for path in tmp_path.rglob("*") if not path.name.startswith("results.db")}

    def message(path):
        before = dump(lab), files()
        said = refusal(cli("study", "import", path))
        assert (dump(lab), files()) == before
        return said

    return message


@pytest.mark.parametrize("path", BUNDLES, ids=lambda path: path.name)
def test_a_bundle_of_each_format_still_opens(lab, path):
    assert lab.studies.import_bundle(path).new_runs == len(lab.results()) > len(lab.gains()) > 0


def test_a_gain_that_its_episodes_dont_give_isnt_believed(lab, other, tmp_path):
    other.studies.import_bundle(GOOD)
    lab.studies.import_bundle(pack(tmp_path / "better.zip", edited("comparisons", {"delta_acc": 50.0})))
    assert views(lab) == views(other)


def test_packing_it_again_does_no_harm(lab, tmp_path):
    assert lab.studies.import_bundle(pack(tmp_path / "same.zip", members())).new_runs


@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("jobs", {"key": "../../../outside"}, "isn't that of the specification"),
        ("jobs", lambda row: {"spec": row["spec"].replace('"seed":0', '"seed":1')}, "isn't that of the"),
        ("jobs", {"spec": '{"kind": "../worker"}'}, "no job of the kind"),
        ("jobs", {"spec": "[" * 10**5}, "job 1"),
        ("jobs", {"state": "queued"}, "hasn't ended"),
        ("jobs", {"state": "cancelled"}, "don't agree with the state"),
        ("jobs", {"finished_at": 1e300}, "a time is impossible"),
        ("jobs", {"threads": 10**30}, "can't be stored"),
        ("jobs", {"id": 2**62}, "id: input should be less"),
        ("jobs", {"id": 2}, "UNIQUE"),
        ("jobs", {"attempt": 1}, "attempt: extra"),
        ("needs", lambda row: {"needed_id": row["job_id"]}, "that it needs don't match"),
        ("settings", {"n_way": 10**9}, "n_way"),
        ("settings", {"k_shot": 3}, "the key doesn't match"),
        ("runs", {"seed": "0"}, "seed: input should be a valid integer"),
        ("runs", {"target": "a\x1b[2J"}, "isn't one line"),
        ("runs", {"target_hash": "../../home"}, "a hash is invalid"),
        ("runs", {"head": "/tmp/theirs.py:score"}, "can't be a head"),
        ("runs", {"regime": "id_pt"}, "the key doesn't match"),
        ("runs", {"job_id": 999}, "FOREIGN KEY"),
        ("runs", {"validation_job_id": 999}, "a job is missing"),
        ("scores", {"accuracy": float("nan")}, "finite"),
        ("scores", {"accuracy": 0.999}, "isn't the mean"),
        ("scores", {"n_episodes": 10**12}, "number of episodes"),
        ("details", {"accuracies": "AAAA"}, "job 1"),
        ("details", {"worst": '{"99999": []}'}, "hardest episode"),
        ("stage_episodes", {"accuracy": 7.0}, "between 0 and 1"),
        ("answers", {"episodes": 10**15}, "answers are impossible"),
        ("answers", {"least": 10**15}, "job 1"),
        ("absent_datasets", {"info": "{}"}, "description"),
    ],
)
def test_a_row_that_we_couldnt_have_written_changes_nothing(refused, tmp_path, table, change, cause):
    assert cause in refused(pack(tmp_path / "bad.zip", edited(table, change)))


@pytest.mark.parametrize(
    "member", ["../outside", "/outside", "checkpoints/../../x.safetensors", "parts/x/code/a.py"]
)
def test_no_member_is_written_where_its_name_says(refused, tmp_path, member):
    assert "is unexpected" in refused(pack(tmp_path / "bad.zip", members() | {member: b"print(1)"}))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format": 2, "files": None}, "a newer fsl-tui"),
        ({"store": "0999"}, "a newer fsl-tui"),
        ({"algorithm_version": 99}, "a newer fsl-tui"),
        ({"format": "1"}, "format: input should be"),
        ({"name": ""}, "can't be empty"),
        ({"files": {}}, "is unexpected"),
        ({"packing": ZIP_BZIP2}, "packed in a way"),
    ],
)
def test_a_bad_manifest_changes_nothing(refused, tmp_path, fields, cause):
    assert cause in refused(pack(tmp_path / "bad.zip", members(), **fields))


def test_an_edit_or_a_loss_is_noticed(refused, tmp_path):
    found, path = members(), tmp_path / "bad.zip"
    hashes = json.loads(found[bundle.MANIFEST])["files"]
    assert "match its checksum" in refused(pack(path, edited("curve_points", {"loss": 0.1}), files=hashes))
    key = next(
        json.loads(line)["key"] for line in found["tables/jobs.jsonl"].splitlines() if b'pretrain",' in line
    )
    assert "isn't a checkpoint" in refused(
        pack(path, found | {f"checkpoints/{key}.safetensors": b"\x80\x04pickle"})
    )
    header = b'{"a": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}'
    foreign = len(header).to_bytes(8, "little") + header + bytes(2)
    assert "isn't a checkpoint" in refused(pack(path, found | {f"checkpoints/{key}.safetensors": foreign}))
    del found["tables/details.jsonl"]
    assert "is missing" in refused(pack(path, found, files=hashes))
    assert "agree with the state" in refused(pack(path, found))


def test_what_is_too_large_is_refused_unread(refused, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_TABLE_BYTES", 10**6)
    monkeypatch.setattr(bundle, "MAX_CHECKPOINT_BYTES", 10**6)
    for member in ("tables/runs.jsonl", "checkpoints/x.safetensors"):
        assert "the limit is 1.0 MB" in refused(
            pack(tmp_path / "bad.zip", members() | {member: bytes(2 * 10**6)})
        )


def test_what_is_no_bundle_is_called_so(refused, tmp_path):
    ZipFile(tmp_path / "empty.zip", "w").close()
    assert "isn't a bundle from" in refused(tmp_path / "empty.zip")
    assert "isn't a bundle" in refused(Path(__file__))
    assert "no such file" in refused(tmp_path / "none.zip") and "a folder" in refused(tmp_path)


@pytest.mark.slow
def test_a_bundle_that_is_cut_or_has_a_bit_flipped_is_refused_or_unharmed(lab, other, tmp_path):
    other.studies.import_bundle(GOOD)
    whole, empty, chance, refusals = GOOD.read_bytes(), dump(lab), random.Random(0), 0
    for trial in range(16):
        content, place = bytearray(whole), chance.randrange(-1500 if trial % 2 else -len(whole), 0)
        content[place] ^= 1 << chance.randrange(8)
        (tmp_path / "bad.zip").write_bytes(content if trial % 4 else whole[:place])
        try:
            name = lab.studies.import_bundle(tmp_path / "bad.zip").name
        except InputError:
            refusals += 1
        else:
            assert views(lab) == views(other)
            lab.studies.remove(name)
        assert dump(lab) == empty
    assert refusals > 8
