"""The defaults of built-in parts that have changed since results were first stored.

A learner's name lists the settings that differ from today's defaults. A job's specification lists those that
differ from `FIRST_DEFAULTS`. So a stored specification keeps its meaning and its key, and a job gets a new
key only where it computes something else.
"""

from fsl_tui.core.specs.parts import Part, PartSettings, Value

FIRST_DEFAULTS: dict[Part, dict[str, Value]] = {
    "alpha-tim": {"alpha": 7.0},
    "feat": {
        "attention_rate": 1.0,
        "contrastive_temperature": 16.0,
        "contrastive_weight": 1.0,
        "temperature": 64.0,
    },
    "laplacianshot": {"neighbours": 3},
    "ridge": {"precise": False},
}
# Their default depends on the shot, so a value that is given always counts as a change.
BY_SHOT = {
    "alpha-tim.alpha",
    "feat.contrastive_temperature",
    "feat.contrastive_weight",
    "feat.temperature",
}
LEAST_PLAIN_PENALTY, MOST_PLAIN_PENALTY = 1e-4, 1e3  # beyond them, float32 rounds ridge's scores away


def authors_alpha(shot: int) -> float:
    """Return α-TIM's α for two shots or more."""
    return 5.0 if shot < 5 else 7.0


def is_extreme_penalty(penalty: float) -> bool:
    return not LEAST_PLAIN_PENALTY <= penalty <= MOST_PLAIN_PENALTY


def revisions(part: Part, settings: PartSettings | None, shot: int) -> dict[str, Value]:
    """Return those of today's defaults that make this part compute something else than at first."""
    match part:
        case "alpha-tim" if shot > 1 and authors_alpha(shot) != FIRST_DEFAULTS[part]["alpha"]:
            return {"alpha": authors_alpha(shot)}
        case "feat" if shot == 1:
            return {"attention_rate": 10.0}
        case "feat":
            five_shot = {"temperature": 32.0, "contrastive_weight": 0.1, "contrastive_temperature": 64.0}
            return {"attention_rate": 10.0, **five_shot}
        case "laplacianshot":
            return {"neighbours": 2}
        case "ridge" if is_extreme_penalty(float(dict(settings or ()).get("penalty", 1))):
            return {"precise": True}
    return {}


def for_spec(part: Part, settings: PartSettings | None, shot: int) -> PartSettings | None:
    """Turn the settings in a learner's name into those of its jobs' specifications."""
    first, wanted = FIRST_DEFAULTS.get(part, {}), revisions(part, settings, shot) | dict(settings or ())
    return tuple(sorted(pair for pair in wanted.items() if pair not in first.items())) or None


def from_spec(part: Part, settings: PartSettings | None) -> PartSettings:
    """Turn the settings in a specification into the part's keyword arguments."""
    return tuple(sorted((FIRST_DEFAULTS.get(part, {}) | dict(settings or ())).items()))
