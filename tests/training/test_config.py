import gzip
from pathlib import Path

import pytest
import yaml

import forcefield
from forcefield.errors import InputError
from forcefield.storage.yamlfile import format_yaml, read_yaml
from forcefield.training.config import SECTIONS, load_config
from tests.support import ROOT

MINIMAL = "data:\n  train: a.xyz\noutput: run\n"


@pytest.fixture
def load(tmp_path):
    folder = tmp_path / "my [1] project"
    folder.mkdir()
    for name in ("a.xyz", "b.xyz", "c.npz"):
        (folder / name).touch()

    def load(text, *overrides, encoding="utf-8"):
        (folder / "c.yaml").write_bytes(text.encode(encoding))
        return load_config(folder / "c.yaml", overrides)

    load.folder = folder
    return load


def test_two_keys_are_enough(load):
    config = load(MINIMAL)
    assert [source.path for source in config.data.train] == [load.folder / "a.xyz"]
    assert (config.output, config.data.validation) == (load.folder / "run", 0.05)
    assert (config.training.minutes, config.training.optimizer, config.model.architecture.cutoff) == (
        10,
        "soap",
        5,
    )


def test_sources_may_be_globs_lists_and_mappings_with_their_own_options(load):
    config = load(
        "data:\n  train: ['*.xyz', {path: c.npz, energy_unit: hartree}]\n  energy_unit: kcal/mol\n"
        "  validation: b.xyz\n  test: {hot: a.xyz, 300: [b.xyz]}\noutput: run"
    )
    found = [(source.path.name, source.options.energy_unit) for source in config.data.train]
    assert found == [("a.xyz", "kcal/mol"), ("b.xyz", "kcal/mol"), ("c.npz", "Hartree")]
    assert config.data.validation[0].path.name == "b.xyz"
    assert list(config.data.test) == ["hot", "300"]


def test_paths_in_overrides_are_relative_to_the_working_directory(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.xyz").touch()
    config = load(
        MINIMAL, "output=007", "data.test.hot=a.xyz", "data.validation=0.2", "data.train.energy_unit=Ry"
    )
    assert (config.output, config.data.test["hot"][0].path) == (tmp_path / "007", tmp_path / "a.xyz")
    assert (config.data.train[0].path, config.data.train[0].options.energy_unit) == (
        load.folder / "a.xyz",
        "Ry",
    )
    assert config.data.validation == 0.2
    assert load(MINIMAL, "data.train=[a.xyz]").data.train[0].path == tmp_path / "a.xyz"


def test_an_overriding_budget_replaces_the_files(load):
    training = load(MINIMAL + "training: {minutes: 3}", "training.epochs=4").training
    assert (training.minutes, training.epochs) == (None, 4)


def test_single_settings_override_the_preset(load):
    architecture = load(MINIMAL + "model: {preset: fast, channels: 9}").model.architecture
    assert (architecture.channels, architecture.layers) == (9, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_yaml_is_read_as_people_mean_it(load, encoding):
    text = "# Å\ndata:\n  train: a.xyz\n  reference_energies: {No: -1e-3, h: 010}\noutput: run\n"
    assert load(text.replace("\n", "\r\n"), encoding=encoding).data.reference_energies == {
        "No": -0.001,
        "H": 10,
    }


def test_tabs_letter_case_fortran_exponents_and_compression_change_nothing(load):
    plain = load(
        "data:\n  train: a.xyz\n  test: {Hot: {path: b.xyz}}\ntraining:\n  minutes: 0.5\noutput: Run"
    )
    text = "DATA:\n\tTrain:\ta.xyz\n\n\ttest: {Hot: {Path: b.xyz}}\nTraining:\n\tMinutes: 5D-1\nOutput: Run"
    assert load(text) == plain == load(text.replace("5D-1", "7"), "Training.MINUTES=0.5")
    (load.folder / "c.yaml.gz").write_bytes(gzip.compress(text.encode()))
    assert load_config(load.folder / "c.yaml.gz", {}) == plain


def test_the_resolved_config_reads_back_the_same(load):
    config = load(
        "data:\n  train: {path: a.xyz, species: [O, H], energy_key: '1e3'}\n  test: b.xyz\n"
        "  reference_energies: {No: 1}\noutput: run\ntraining: {learning_rate: 1e-5}"
    )
    assert load(format_yaml(config.as_mapping())) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "training: {minuts: 2}", "'training.minuts'. Did you mean 'training.minutes'"),
        (MINIMAL + "trainig: {minutes: 2}", "Did you mean 'training'"),
        (MINIMAL + "cutoff: 4", "'cutoff'. Did you mean 'model.cutoff'"),
        (MINIMAL + "training: {cutoff: 4}", "'training.cutoff'. Did you mean 'model.cutoff'"),
        (MINIMAL + "training.minutes: 2", "Indent 'minutes:'"),
        (MINIMAL + "model: {zzz: 1}", "The choices are preset, cutoff"),
        (
            "data: {train: [{path: a.xyz, energy_units: eV}]}\noutput: r",
            r"Did you mean 'data.train\[0\].energy_unit'",
        ),
        ("data: {train: a.xyz, energy_unit: kcal}\noutput: r", "kcal/mol"),
        ("data: {train: z.xyz}\noutput: r", "data.train: no file matches .*z.xyz"),
        ("data: {train: []}\noutput: r", "data.train must be a path"),
        ("data: {train: a.xyz, validation: 5}\noutput: r", "data.validation must lie between 0 and 0.9"),
        ("data: {train: a.xyz, reference_energies: {Xx: 1}}\noutput: r", "'Xx' is no element"),
        ("data: {train: a.xyz, test: {train: b.xyz}}\noutput: r", "is taken"),
        ("data: a.xyz\noutput: r", "data must hold keys"),
        ("output: r", "data.train is missing"),
        ("data: {train: a.xyz}", "output is missing"),
        ("", "at least data.train and output"),
        (MINIMAL + "training: {minutes: 2, epochs: 3}", "two budgets"),
        (MINIMAL + "training: {minutes: two}", "training.minutes must be a number, not 'two'"),
        (MINIMAL + "training:\n  minutes: 1,5", "must be a number, not '1,5'. Write decimals with a point"),
        (MINIMAL + "training: {minutes: .nan}", "must lie between"),
        (MINIMAL + "training: {epochs: true}", "whole number"),
        (MINIMAL + "training: {batch_size: 0}", "training.batch_size must lie between 1"),
        (MINIMAL + "training: {optimizer: sgd}", "soap or adamw"),
        (MINIMAL + "model: {max_degree: 1, message_degree: 2}", "cannot exceed"),
        (MINIMAL + "output: other", "line 4.*'output' is given twice"),
        ("data:\n\ttrain: a.xyz\n  test: b.xyz", "line 3: tabs and spaces"),
        (MINIMAL.replace("train: ", "train:\xa0").replace("xyz", "xyz\n  test: b.xyz"), "non-breaking"),
        (MINIMAL + "Output: other", "'Output' is given twice"),
        (MINIMAL + "device: !!python/object/apply:os.getcwd []", "line 4 is not valid YAML"),
        ("a: &a [*a]", "expands to more than"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "expands to more than",
        ),
        ("[" * 2000, "YAML"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load(text)
    assert "c.yaml" in str(caught.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("minutes", "KEY=VALUE"),
        ("minutes=2", "Did you mean 'training.minutes'"),
        ("output.x=1", "holds no keys"),
        ("model=3", "section"),
    ],
)
def test_mistakes_in_overrides_are_named(load, override, message):
    with pytest.raises(InputError, match=message):
        load(MINIMAL, override)


def test_the_commented_config_has_every_key_at_its_default():
    path = ROOT / "configs" / "all_keys.yaml"
    tree = read_yaml(path)
    assert {name: set(tree[name]) for name in SECTIONS} == {
        name: set(keys) for name, keys in SECTIONS.items()
    }
    config, defaults = (
        load_config(path, {}),
        load_config(ROOT / "configs" / "demo.yaml", {"training.minutes": 10}),
    )
    assert (config.model, config.training, config.device) == (
        defaults.model,
        defaults.training,
        defaults.device,
    )


NAMES = ["1.1", "1.10", "007", "7", "1e3", "5D-1", "true", "True", "null", "No", "2024-01-01", "1_0", ".inf"]


def test_names_and_paths_stay_text_whatever_they_look_like(load):
    for name in NAMES:
        (load.folder / name).touch()
    sets = ", ".join(f"{name}: {name}" for name in NAMES)
    config = load(
        f"data: {{train: [{', '.join(NAMES)}], validation: 007, test: {{{sets}}}, energy_key: 1e3}}\n"
        "training: {start_from: 1.10}\noutput: 0.50"
    )
    assert {name: each[0].path.name for name, each in config.data.test.items()} == {n: n for n in NAMES}
    assert [each.path.name for each in config.data.train] == NAMES
    assert (config.data.validation[0].path.name, config.data.options.energy_key) == ("007", "1e3")
    assert (config.training.start_from, config.output) == (str(load.folder / "1.10"), load.folder / "0.50")
    text = format_yaml(config.as_mapping())
    assert load(text) == config and list(yaml.safe_load(text)["data"]["test"]) == NAMES


@pytest.mark.parametrize(
    "name",
    [
        "set.xyz #2.xyz",
        "#1.xyz",
        "a: b.xyz",
        "'a'",
        '"a.xyz',
        "[a]",
        "[a] b",
        "{a}",
        "- a",
        "&a b",
        "*a",
        "1.10",
    ],
)
def test_a_path_in_an_override_is_taken_whole(load, monkeypatch, name):
    monkeypatch.chdir(load.folder)
    for each in (name, "set.xyz", "a", "b"):
        Path(each).touch()
    keys = ["data.train", "data.validation", "data.test.1.10", "training.start_from", "data.energy_key"]
    config = load(MINIMAL, *(f"{key}={name}" for key in keys))
    sources = [*config.data.train, *config.data.validation, *config.data.test["1.10"]]
    assert [each.path for each in sources] == [load.folder / name] * 3
    assert (config.training.start_from, config.data.options.energy_key) == (str(load.folder / name), name)


def test_lists_mappings_quotes_and_null_in_overrides(load, monkeypatch):
    monkeypatch.chdir(load.folder)
    config = load(
        "data: {train: a.xyz, test: b.xyz}\ntraining: {start_from: a.xyz}\noutput: run",
        *("data.train=[ab].xyz", 'data.validation="b.xyz"', "training.start_from=null", "data.species=[O,H]"),
        *("data.test={1.1: a.xyz, 1.10: {path: b.xyz, pressure: true}}", "data.test.1.1.energy_unit=Ry"),
        "data.reference_energies={H: -1D1}",
    )
    assert [each.path.name for each in config.data.train + config.data.validation] == [
        "a.xyz",
        *["b.xyz"] * 2,
    ]
    options = {name: each[0].options for name, each in config.data.test.items()}
    assert (options["1.1"].energy_unit, options["1.10"].pressure) == ("Ry", True)
    assert (config.training.start_from, config.data.options.species) == (None, ("O", "H"))
    assert config.data.reference_energies == {"H": -10}
    with pytest.raises(InputError, match="must be a whole number, not '#3'"):
        load(MINIMAL, "training.epochs=#3")


@pytest.mark.parametrize(("name", "encoding"), [("вода", "cp1251"), ("běh", "cp1250"), ("結果", "shift_jis")])
def test_a_name_in_a_code_page_is_refused(load, name, encoding):
    assert load(f"{MINIMAL}# {name}", encoding=encoding).output.name == "run"
    with pytest.raises(InputError, match=r"line 3.*Save the file as UTF-8"):
        load(MINIMAL.replace("run", name), encoding=encoding)
    for unicode in ("utf-8", "utf-16", "utf-16-be", "utf-32"):
        assert load(MINIMAL.replace("run", name), encoding=unicode).output.name == name


def test_spelt_out_defaults_follow_an_override(load):
    resolved = load(MINIMAL + "training: {weight_decay: 0.01}").as_mapping() | {"output": "."}
    for override in ("model.preset=accurate", "training.optimizer=adamw", "training.start_from=a.xyz"):
        config, plain = load(format_yaml(resolved), override), load(MINIMAL, override)
        assert (config.model, config.training.learning_rate) == (plain.model, plain.training.learning_rate)
        assert config.training.weight_decay == (0.01 if "preset" in override else None)
    chosen = load(MINIMAL + "training: {learning_rate: 0.1}", "training.start_from=a.xyz")
    assert chosen.training.learning_rate == 0.1
    with pytest.raises(InputError, match="preset would change nothing"):
        load(MINIMAL + "model: {channels: 9, layers: 3}", "model.preset=fast")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": None}, "config must be"),
        ({"config": ["a.yaml"]}, "config must be"),
        ({"config": {}}, "config: output is missing"),
        ({"config": {}, "overrides": "output=a"}, "overrides must be"),
        ({"config": {}, "overrides": {1: 2}}, "overrides must be"),
        ({"config": {}, "overrides": ["output"]}, "KEY=VALUE"),
        ({"config": {}, "overwrite": "no"}, "overwrite must be"),
    ],
)
def test_a_wrong_argument_of_train_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        forcefield.train(**arguments)
