"""Whether a model has learned its data, in plain words. docs/runs.md states the rules."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from forcefield.analysis.baseline import Baselines, Comparison
from forcefield.analysis.breakdown import Breakdown
from forcefield.analysis.metrics import MILLI, figure

Grade = Literal["failed", "worse", "undertrained", "rough", "learned", "unknown"]

_FAILED, _UNDERTRAINED, _ROUGH = 2.0, 0.5, 0.2  # times the error of knowing nothing
# The same within the first steps. The built-in network starts at its priors, and a user's own anywhere.
_FAILED_AT_ONCE, _OWN_FAILED_AT_ONCE = 5.0, 20.0
_FIRST_STEPS, _SHORT_RUN = 100, 5000
_HARM = 1.1  # times the first validation loss
_FEWEST_FRAMES = 10  # of a validation set that can fail a run
_OVERFIT = 3.0  # times the training error
_SETS_NAMED = 3

_WORDS = {
    "forces": ("forces", "meV/Å", "predicting zero"),
    "energy": ("energies", "meV/atom", "a constant for each element"),
}
_OF_A_RUN: dict[Grade, str] = {
    "failed": "Training has failed: the model is worse than predicting zero.",
    "worse": "Training has made the model worse.",
    "undertrained": "The model is undertrained: it has hardly learned.",
    "rough": "The model has learned, but is rough.",
    "learned": "The model has learned its data.",
    "unknown": "The labels are too few or too alike to judge the model.",
}
_OF_A_MODEL = _OF_A_RUN | {
    "failed": "On these frames the model is worse than predicting zero.",
    "undertrained": "On these frames the model is hardly better than predicting zero, if at all.",
    "rough": "On these frames the model is rough.",
    "learned": "The model describes these frames.",
}


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    headline: str
    evidence: str
    advice: str = ""
    concerns: tuple[str, ...] = ()  # which do not change the grade

    def __str__(self) -> str:
        return " ".join(filter(None, [self.headline, self.evidence, self.advice, *self.concerns]))


@dataclass(frozen=True)
class History:
    """What a run knows beyond its errors."""

    labels: Collection[str]  # those with a weight in the loss
    steps: int
    rate: float  # over the optimiser's default for a new model
    loss_ratio: float  # the best validation loss over that before the first step
    is_fine_tuned: bool = False
    is_own: bool = False  # the network
    has_validation: bool = True  # otherwise that set is the training frames again
    has_priors: bool = False
    ignores_errors: bool = False  # that the audit has found


def judge_run(sets: Mapping[str, Breakdown], history: History) -> Verdict:
    """`sets` has "train" and "validation". The others never change the grade."""
    found = {name: Baselines(each.summaries) for name, each in sets.items()}
    train, validation = found.pop("train"), found.pop("validation")
    is_starting = history.steps < _FIRST_STEPS and history.rate <= 1 and history.loss_ratio <= _FAILED
    limit = (_OWN_FAILED_AT_ONCE if history.is_own else _FAILED_AT_ONCE) if is_starting else _FAILED
    if failed := _beyond(limit, history.labels, train):
        return _verdict("failed", _evidence("the training frames", train, failed), _cause(history))
    if validation.frames >= _FEWEST_FRAMES and (failed := _beyond(limit, history.labels, validation, train)):
        advice = (
            "The training frames do better, so the likely cause is that the validation frames are unlike "
            "them. Compare the units and methods of the two, and train on frames of both kinds."
        )
        return _verdict("failed", _evidence("the validation frames", validation, failed), advice)

    concerns = (*_of_the_labels(train, history), *_of_other_sets(found))
    if (label := _leading(train, history.labels)) is None:
        return _verdict("unknown", "", "Add frames that differ, with their forces.", concerns)
    own, held_out = train.telling[label], validation.telling.get(label) if history.has_validation else None
    is_undertrained = own.usual_ratio > _UNDERTRAINED
    if history.loss_ratio > _HARM and (history.is_fine_tuned or not is_undertrained):
        evidence = f"Its validation loss is {figure(history.loss_ratio)} times that at the start."
        return _verdict("worse", evidence, "Lower training.learning_rate, or raise the budget.", concerns)
    if is_undertrained:
        evidence = _evidence("the training frames", train, [label])
        return _verdict("undertrained", evidence, _remedy(history), concerns)

    name, shown = ("validation", validation) if held_out else ("training", train)
    evidence = _evidence(f"the {name} frames", shown, shown.telling)
    if rest := [each for each in train.telling if each not in shown.telling]:
        evidence += " " + _evidence("the training frames", train, rest)
    ratio, advice = (held_out or own).usual_ratio, ""
    if held_out and ratio > _ROUGH / 2 and held_out.median_error > _OVERFIT * own.median_error:
        advice = "It fits the training frames far better, so more data will help more than more time."
    elif ratio > _ROUGH and history.rate > 1:
        advice = "Try the default training.learning_rate, which is lower, or raise the budget."
    elif ratio > _ROUGH:
        advice = "Raise training.minutes or training.epochs."
    concerns = (*_of_the_errors(train, label, history.labels), *concerns)
    return _verdict("rough" if ratio > _ROUGH else "learned", evidence, advice, concerns)


def judge_model(sets: Mapping[str, Breakdown]) -> Verdict:
    """On all these frames together."""
    whole = Baselines(summary for each in sets.values() for summary in each.summaries)
    parts = {name: Baselines(each.summaries) for name, each in sets.items() if len(sets) > 1}
    concerns, label = (*_of_other_sets(parts),), _leading(whole, _WORDS)
    grade: Grade = "unknown"
    if failed := _beyond(_FAILED, _WORDS, whole):
        grade = "failed"
    elif label:
        ratio = whole.telling[label].usual_ratio
        grade = "undertrained" if ratio > _UNDERTRAINED else "rough" if ratio > _ROUGH else "learned"
        concerns = (*_of_the_errors(whole, label, _WORDS), *concerns)
    advice = "Check that the labels have the units and the method of the training data, or fine-tune on them."
    evidence = _evidence("average", whole, failed or whole.telling)
    return Verdict(
        grade, _OF_A_MODEL[grade], evidence, advice * (grade in ("failed", "undertrained")), concerns
    )


def _verdict(grade: Grade, evidence: str, advice: str, concerns: tuple[str, ...] = ()) -> Verdict:
    return Verdict(grade, _OF_A_RUN[grade], evidence, advice, concerns)


def _leading(found: Baselines, labels: Collection[str]) -> str | None:
    """The label that says most of what a model has learned."""
    return next((name for name in _WORDS if name in labels and name in found.telling), None)


def _beyond(limit: float, labels: Collection[str], found: Baselines, *others: Baselines) -> list[str]:
    """Those whose error passes `limit` times their scale, in the `others` too."""
    return [
        name
        for name, each in found.comparisons.items()
        if name in labels
        and each.trimmed_error > limit * max(one.scales.get(name, 0) for one in (found, *others))
    ]


def _evidence(place: str, found: Baselines, labels: Collection[str]) -> str:
    parts = [_beside_the_baseline(name, found.comparisons[name], name in found.telling) for name in labels]
    return (
        " ".join([f"On {place}, its {parts[0]}.", *(f"Its {each}." for each in parts[1:])]) if parts else ""
    )


def _beside_the_baseline(label: str, found: Comparison, is_telling: bool) -> str:
    noun, unit, baseline = _WORDS[label]
    error = f"{noun} are off by {figure(MILLI * found.error)} {unit}"
    if not is_telling:
        return f"{error}, where {baseline} is off by {figure(MILLI * found.baseline)}"
    return f"{error}, {_share(found.ratio)} the error of {baseline}"


def _share(ratio: float) -> str:
    return f"{figure(ratio, 2)} times" if ratio >= 1.5 else f"{figure(100 * ratio, 2)}% of"


def _cause(history: History) -> str:
    priors = (
        " If the labels are differences between two methods, set model.priors: none." * history.has_priors
    )
    if history.rate > 1:
        return (
            f"The likely cause is training.learning_rate, which is {figure(history.rate, 2)} times the "
            "default. Lower it, and train again with --overwrite."
        )
    if history.ignores_errors:
        return "The likely cause is in the labels: mend the errors that the audit has found." + priors
    if history.loss_ratio > _HARM:
        return (
            "The validation loss has risen since the start, so the likely cause is too high a "
            "training.learning_rate. Lower it, and train again with --overwrite."
        )
    return (
        f"The likely cause is a start far from the labels, which {history.steps} step(s) have not undone. "
        f"Check the data's units, and raise training.minutes or training.epochs.{priors}"
    )


def _remedy(history: History) -> str:
    if history.rate > 1 or history.ignores_errors:
        return _cause(history)
    if history.rate < 0.01:
        return "Raise training.learning_rate, which is far below the default."
    if history.steps < _SHORT_RUN:
        return (
            f"It took only {history.steps} step(s). Raise training.minutes or training.epochs, with --resume."
        )
    return (
        f"As it took {history.steps} steps, the labels may be noisy or of mixed methods. Look at the "
        "report's worst frames, or try a larger model.preset."
    )


def _of_the_labels(train: Baselines, history: History) -> Iterator[str]:
    if "forces" not in train.comparisons or "forces" not in history.labels:
        yield "It was trained without forces, so these errors do not show that its forces are right."
    elif "forces" not in train.telling:
        yield (
            "The training forces all but vanish, as in perfect or relaxed crystals, so the model has not "
            "learned what a displaced atom feels. Add rattled frames before you relax or run dynamics."
        )
    if not history.has_validation:
        yield "No frames were held out, so new structures will have larger errors."


def _of_the_errors(found: Baselines, label: str, labels: Collection[str]) -> Iterator[str]:
    for name, each in found.telling.items():
        if name in labels and each.ratio > max(3 * each.usual_ratio, _ROUGH):
            noun, unit, _ = _WORDS[name]
            yield (
                f"A few frames hold most of the error in the {noun}: a typical one is off by "
                f"{figure(MILLI * each.median_error)} {unit}. Check the labels of the worst frames."
            )
    energy = found.telling.get("energy") if label == "forces" and "energy" in labels else None
    if energy and energy.usual_ratio > _UNDERTRAINED:
        yield f"Its energies lag behind its forces, at {_share(energy.ratio)} the error of a constant."


def _of_other_sets(sets: Mapping[str, Baselines]) -> Iterator[str]:
    poor = []
    for name, found in sets.items():
        label = _leading(found, _WORDS)
        is_poor = label and found.telling[label].usual_ratio > _UNDERTRAINED
        if labels := _beyond(_FAILED, _WORDS, found) or ([label] if label and is_poor else []):
            poor.append(_evidence(f"the set {name}", found, labels))
    yield from poor[:_SETS_NAMED]
    if len(poor) > _SETS_NAMED:
        yield f"It does poorly on {len(poor) - _SETS_NAMED} more set(s)."
