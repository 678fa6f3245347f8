"""The training run of each round: its config, from the loop's labels and the sections that the user gave."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from forcefield.data import audit
from forcefield.data.checking import audited
from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled, said_once
from forcefield.data.settings import DATA_KEYS, Source, data_settings
from forcefield.data.writing import write_frames
from forcefield.errors import InputError, as_path, located
from forcefield.model.loading import load
from forcefield.model.pretrained.catalogue import is_name
from forcefield.model.settings import MODEL_KEYS, Architecture, Preset, model_settings
from forcefield.storage.files import write_text
from forcefield.storage.schema import convert, field_names, section
from forcefield.storage.yamlfile import format_yaml
from forcefield.training.settings import DEFAULT_LEARNING_RATES, TrainingSettings, training_settings
from forcefield.training.setup import adopting

_VALIDATING = 0.1  # of the labels, which are never trained on
_RATE = 0.5  # of a new model's, after the first round; the new frames are meant to change the model
_STUDENT_CHANNELS = 16
_NO_LABELS = Source(None, ReadOptions())


def either(name: str, value: Any, given: dict[str, Any], key: str) -> Any:
    """The argument `name`, or else the same setting under its dotted `key`, which leaves `given`."""
    inner = given.pop(key.rpartition(".")[2], None)
    if value is not None and inner is not None:
        raise InputError(f"{name} and {key} are one setting. Leave one out.")
    return inner if value is None else value


class Runs:
    """Everything is checked at once, before the reference is called."""

    def __init__(
        self,
        sections: Mapping[str, Any],
        preset: Preset | None,
        labels: Any,
        start_from: Any,
        seed: int | None,
    ) -> None:
        self._training = section(sections["training"], "training", field_names(TrainingSettings))
        self.minutes = self._training.pop("minutes", None)
        seed = either("seed", seed, self._training, "training.seed")
        self.seed = convert(0 if seed is None else seed, int, "seed", (0, 2**63 - 1))
        self._set_parent(either("start_from", start_from, self._training, "training.start_from"))
        self._optimizer = training_settings(self._training).optimizer

        self._model = section(sections["model"], "model", MODEL_KEYS)
        if preset is not None:
            own = self._model.setdefault("preset", asked := convert(preset, Preset, "preset"))
            if own != asked:
                raise InputError(f"preset is {preset}, but model.preset is {own}. Leave one out.")
        model = model_settings(self._model)
        if self._parent:
            with located("start_from"):
                model = adopting(model, self._parent)
        self.shape = model.architecture or Architecture()

        data = section(sections["data"], "data", DATA_KEYS)
        labels = either("labels", labels, data, "data.train")
        try:
            given = {"validation": _VALIDATING, **data, "train": _NO_LABELS if labels is None else labels}
            self.data = data_settings(given, Path.cwd())
        except InputError as error:
            raise InputError(str(error).replace("data.train", "labels")) from None
        if self.data.replay and not self._parent:
            raise InputError(
                "data.replay is for fine-tuning. Set start_from, or list these files under labels."
            )
        self._passed_on, self._earlier = self._other_data(), None if labels is None else self.data.train
        self._earlier_file: Path | None = None

    def _set_parent(self, start_from: Any) -> None:
        self._start, self._parent = None, None
        if start_from is not None:
            self._start = (
                start_from if is_name(start_from) else str(as_path(start_from, "start_from").resolve())
            )
            with located("start_from"):
                self._parent = load(self._start)

    def _other_data(self) -> dict[str, Any]:
        def listed(sources: Sequence[Source], key: str) -> list[dict[str, Any]]:
            if not all(each.path for each in sources):
                raise InputError(f"data.{key} must name files here, as each round's config refers to them.")
            return [each.as_mapping(ReadOptions()) for each in sources]

        data = self.data
        found = {
            "validation": isinstance(data.validation, list) and listed(data.validation, "validation"),
            "test": {name: listed(each, "test") for name, each in data.test.items()},
            "replay": listed(data.replay, "replay"),
            "reference_energies": data.reference_energies,
        }
        return {key: value for key, value in found.items() if value}

    @property
    def dispersion(self) -> str | None:
        """That which the labels are said to include."""
        return model_settings(self._model).dispersion

    @dispersion.setter
    def dispersion(self, functional: str | None) -> None:
        self._model["dispersion"] = functional or "none"

    def favour_speed(self) -> None:
        """Where the network is left open."""
        if not (self._parent or self._model.keys() - {"dispersion", "backend"}):
            self._model["channels"] = _STUDENT_CHANNELS

    def identity(self) -> dict[str, Any]:
        """What must stay as it is once there are labels: the preset, and whatever differs from it."""
        whole = model_settings(self._model).as_mapping()
        usual = model_settings({"preset": whole["preset"]}).as_mapping() | {"backend": whole["backend"]}
        changed = {key: value for key, value in whole.items() if value != usual[key]}
        parent = self._parent.digest() if self._parent else ""
        return {"preset": whole["preset"], "model": changed, "start_from": parent}

    def copy_earlier_labels(self, folder: Path) -> None:
        """Audited, in eV and Å. Their name follows their content, as an interrupted run needs its own."""
        if self._earlier:
            with said_once():
                report, frames = audited(self._earlier, drop=self.data.on_error == "drop")
                for finding in (each for each in report.findings if each.severity == "error"):
                    audit.settle(finding, self.data.on_error)
                write_frames(path := folder / "earlier.store", itertools.chain(*frames))
            with path.open("rb") as file:
                name = f"earlier-{hashlib.file_digest(file, 'sha256').hexdigest()[:8]}.store"
            self._earlier_file = path.replace(folder / name)

    def check_offset(self, labels: Path) -> None:
        """The earlier labels must have the zero of energy of the new ones."""
        if self._earlier_file:
            sources = [Source(each, ReadOptions()) for each in (self._earlier_file, labels)]
            reports = [audit.audit([each], iter_labelled) for each in sources]
            for finding in audit.offset_findings(reports):
                audit.settle(finding, self.data.on_error)

    def check_outputs(self, labels: Path) -> None:
        """For a fault of them all, such as a sign or a unit. Single frames are outliers on purpose."""
        for finding in audit.audit([Source(labels, ReadOptions())], iter_labelled).findings:
            if finding.severity == "error" and not len(finding.frames) and self.data.on_error != "ignore":
                remedy = (
                    "Replace the outputs in results/, or give the reader's options under `data` in the config"
                )
                raise InputError(f"{finding}\n{remedy}. data.on_error=ignore goes on regardless.")

    def write_config(self, path: Path, labels: Sequence[Frame], minutes: float, parent: Path | None) -> None:
        """With its data beside it. `parent` is an earlier round's model, relative to the config."""
        train, validation = self._split(labels)
        earlier = [f"../{self._earlier_file.name}"] if self._earlier_file else []
        # The frames are outliers on purpose, and their units are settled.
        data: dict[str, Any] = {"train": ["train.xyz", *earlier], "validation": 0, "on_error": "ignore"}
        write_frames(path.parent / "train.xyz", train)
        if validation:
            write_frames(path.parent / (name := "validation.xyz"), validation)
            data["validation"] = name
        training: dict[str, Any] = {} if self._training.get("epochs") else {"minutes": max(minutes, 0.001)}
        training |= {"seed": self.seed, "start_from": parent.as_posix() if parent else self._start}
        if parent and not (self._parent and self._parent.architecture is None):
            training["learning_rate"] = _RATE * DEFAULT_LEARNING_RATES[self._optimizer]
        sections = {
            "data": data | self._passed_on,
            "model": self._model,
            "training": training | self._training,
        }
        write_text(path, format_yaml(sections | {"output": "run"}))

    def _split(self, labels: Sequence[Frame]) -> tuple[list[Frame], list[Frame]]:
        """A label keeps its side as more come. Each structure's first is trained on."""
        fraction = 0 if isinstance(self.data.validation, list) else self.data.validation
        train: list[Frame] = []
        validation: list[Frame] = []
        for count, frame in enumerate(labels):
            is_due = len(validation) < round(fraction * count, 9)
            can_spare = is_due and any(each.info["structure"] == frame.info["structure"] for each in train)
            (validation if can_spare else train).append(frame)
        return train, validation
