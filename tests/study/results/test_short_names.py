"""Every name that a table shows can be typed back."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsl_tui.core.specs.choices import ClusterFeatures, Strategy
from fsl_tui.core.specs.runs import DataName, LearnerName, RunKey, Setting, Variant
from fsl_tui.storage.db.reading import RunState
from fsl_tui.storage.db.tables import Run, Score, State
from fsl_tui.study.results.accuracy_table import accuracy_table, as_table
from fsl_tui.study.results.comparison import compare
from fsl_tui.study.results.methods import Filters, Weights
from fsl_tui.study.results.short_names import ShortNames
from fsl_tui.tables.escaping import latex_text, markdown_text

SETTING = Setting(n_way=5, k_shot=5, pretrain_episodes=9, test_episodes=4, adapt_episodes=4, adapt_steps=3)
TARGET, SOURCE = (DataName((name,), (name,), False) for name in ("oMNIST", "greek"))
NETWORKS = [
    *("dinov2-small", "timm:resnet18.a1_in1k-6a88e537", "timm:resnet18.a2_in1k-00000000"),
    *("timm:resnet18.a2_in1k-11111111", "hf:facebook/dinov2-small-1a2b3c4d", "hf:me/ida-1a2b3c4d"),
    "hf:you/ida-1a2b3c4d",
]
HEADS = st.sampled_from(
    ["own", "ridge", "alpha-tim", "ridge-1a2b3c4d", "my_head-1a2b3c4d", "my_head-55555555"]
)
LEARNERS = st.builds(
    LearnerName,
    st.sampled_from(["proto", "Mine-00ff00ff"]),
    HEADS,
    st.sampled_from([*NETWORKS, "conv4", "resnet18", "Net-9f8e7d6c", "local:frozen-1a2b3c4d"]),
    st.sampled_from(
        [
            "",
            "blocks=9+10+12",
            "learning_rate=0.0001,tune=lora",
            "label_rate=0.0001,tune=lora",
            "adapt_rate=0.001,ridge.penalty=3",
        ]
    ),
)
RECIPES = [
    "paper",
    "augmented",
    "Norms-1a2b3c4d",
    "Norms-1a2b3c4d[Norms.learning_rate=0.00001]",
    "Norms-55555555",
]
VARIANTS = [
    *map(Variant.default, Strategy),
    *(Variant(Strategy.UCKM, clusters, features) for clusters in (None, 20) for features in ClusterFeatures),
]


def keys_of(learners, **fields):
    return st.builds(RunKey, st.just(SETTING), learners, st.just(0), st.just(TARGET), **fields)


KEYS = st.one_of(
    keys_of(LEARNERS, recipe=st.sampled_from([None, *RECIPES])),
    keys_of(
        LEARNERS,
        source=st.sampled_from([SOURCE, TARGET, replace(TARGET, names=("self",))]),
        variant=st.sampled_from(VARIANTS),
        recipe=st.sampled_from([None, None, *RECIPES]),
    ),
    keys_of(
        st.builds(
            LearnerName,
            st.just("published"),
            HEADS,
            st.sampled_from([*NETWORKS, "pixels", "fit", "dinov2-small~112px", "Net-12345678"]),
        )
    ),
    keys_of(st.builds(LearnerName, st.just("outside"), backbone=st.sampled_from(["theirs", "run-20260101"]))),
)


@st.composite
def related_keys(draw):
    """Some runs, with others of the same learners, since those have the most similar names."""
    keys = draw(st.lists(KEYS, min_size=2, max_size=6, unique=True))
    ours = [key for key in keys if Weights.of(key)]
    return list(dict.fromkeys([*keys, *(replace(key, learner=ours[0].learner) for key in ours)]))


def finished(number, key):
    run = Run(id=number, job_id=number, setting_id=1, arch=str(key.learner))
    score = Score(n_episodes=4, accuracy=0.5, ci95=0.1, transductive=key.learner.head == "alpha-tim")
    return RunState(run, State.DONE, None, score, None, key, frozenset())


def read(job_ids):
    return {job: np.random.default_rng(job).random(4) for job in job_ids}


@given(related_keys())
def test_each_name_that_a_table_shows_means_that_row(keys):
    runs = [finished(*numbered) for numbered in enumerate(keys)]
    table = accuracy_table(runs, read, Filters(regimes=tuple(Weights)))
    typed, printed = ([row[0] for row in as_table(table, for_print).rows] for for_print in (False, True))
    runs.append(finished(99, RunKey(SETTING, LearnerName("outside", backbone="rival"), 0, TARGET)))
    for names in (typed, printed, list(map(latex_text, printed)), list(map(markdown_text, printed))):
        assert len(set(names)) == len(keys)
        for name, row in zip(names, table.rows, strict=True):
            assert [found.runs for found in accuracy_table(runs, read, rows=[name]).rows] == [row.runs], name
            assert compare(runs, read, name, "rival").match.ours.runs == row.runs, name


@pytest.mark.parametrize(
    ("backbone", "tuning", "typed", "printed"),
    [
        ("timm:vit_small.augreg-6a88e537", "", "proto@timm:vit_small", "ProtoNet (vit_small)"),
        ("timm:resnet18.a1_in1k-6a88e537", "", "proto@timm:resnet18", "ProtoNet (resnet18.a1_in1k)"),
        ("hf:owner/name-1a2b3c4d", "tune=lora", "proto@hf:name[tune=lora]", "ProtoNet (name) [tune=lora]"),
        ("conv4", "learning_rate=0.01,weight_decay=0", "proto[lr=0.01,wd=0]", "ProtoNet [lr=0.01,wd=0]"),
    ],
)
def test_a_long_name_has_a_short_form(backbone, tuning, typed, printed):
    names = ShortNames([learner := LearnerName("proto", "own", backbone, tuning)])
    assert (names.typed(learner), names.printed(learner)) == (typed, printed)
