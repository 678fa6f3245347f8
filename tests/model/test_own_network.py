"""A network that a user writes, from its check to dynamics."""

import copy
import re
import shutil
import signal

import ase.io
import numpy as np
import pytest
import torch
from ase.calculators.singlepoint import SinglePointCalculator
from torch import nn

import forcefield
import ops
from forcefield import ExampleNetwork
from forcefield.data.properties import Property
from forcefield.training.optim.optimizer import Optimizer
from ops.core import slices
from tests.support import ROOT, SAMPLES, doc_text, python, sample


class Awkward(forcefield.Model):
    """With a bias, a scalar, a buffer, and weights that are frozen, unused or used twice, and dropout."""

    cutoff = 3.0

    def __init__(self, power=2, dropout=0.1):
        super().__init__()
        self.dropout = dropout
        self.power, self.pair, self.unused = power, nn.Linear(2, 5), nn.Linear(3, 200)
        self.again, self.scale = self.pair, nn.Parameter(torch.tensor(1.0))
        self.fixed = nn.Parameter(torch.rand(3, 5), requires_grad=False)
        self.register_buffer("count", torch.tensor(3))

    def forward(self, batch):
        lengths = batch.vectors.norm(dim=1, keepdim=True)
        terms = (
            self.again(torch.cat([lengths, 1 / lengths], 1)).tanh() * self.fixed[batch.species[batch.senders]]
        )
        terms = nn.functional.dropout(terms, self.dropout, self.training)
        terms = self.scale * (terms * (self.cutoff - lengths) ** self.power).sum(1)
        return ops.scatter_nd_add(terms.new_zeros(len(batch.species)), batch.receivers[:, None], terms)


def seeded(kind, *arguments, **keywords):
    torch.manual_seed(0)
    return kind(*arguments, **keywords)


def config_in(folder, **training):
    folder.mkdir(exist_ok=True)
    ase.io.write(folder / "frames.xyz", sample("ethanol_train", "-40:"))
    return {
        "data": {"train": folder / "frames.xyz"},
        "training": {"epochs": 3, **training},
        "output": folder / "run",
    }


def spoilt(change):
    class Spoilt(ExampleNetwork):
        def forward(self, batch):
            return change(super().forward(batch), batch)

    return seeded(Spoilt, channels=6, layers=1)


class _WrongSecond(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0].detach() * gradient


def test_sound_networks_pass_the_check(molecule_model, polar_molecule_model, caplog):
    for model in (
        seeded(ExampleNetwork),
        seeded(Awkward),
        *map(forcefield.load, (molecule_model, polar_molecule_model)),
    ):
        forcefield.check_model(model)
    assert not caplog.records
    forcefield.check_model(seeded(Awkward, power=0))
    assert "jumps as a pair crosses the cutoff" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda energies, batch: energies[:, None], r"shape \[13\], one row per atom, not \[13, 1\]"),
        (lambda energies, batch: {"energies": energies, "charges": energies}, "its heads ask for"),
        (lambda energies, batch: energies.detach(), "cannot differentiate"),
        (lambda energies, batch: energies * energies.mean(), "others in its batch"),
        (lambda energies, batch: energies * torch.arange(len(energies)).clamp(max=1), "order of the atoms"),
        (lambda energies, batch: energies + batch.vectors[:, 0].square().sum() / 100, "rotation"),
        (lambda energies, batch: energies * energies.detach(), "forces differ from finite"),
        (lambda energies, batch: _WrongSecond.apply(energies), "gradient by the weights"),
        (lambda energies, batch: energies / torch.bincount(batch.receivers, minlength=1), "lone atom"),
    ],
)
def test_the_check_names_each_fault(change, message):
    with pytest.raises(ValueError, match=message):
        forcefield.check_model(spoilt(change))


def test_the_example_needs_the_double_gradient_of_scatter_nd_add(monkeypatch):
    attached = slices._Scatter.backward
    detached = staticmethod(lambda *given: tuple(None if e is None else e.detach() for e in attached(*given)))
    monkeypatch.setattr(slices._Scatter, "backward", detached)
    with pytest.raises(ValueError, match=r"checks:\n- The forces' gradient by the weights[^\n]*$"):
        forcefield.check_model(seeded(ExampleNetwork))


@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
def test_it_trains_resumes_saves_and_runs_in_ase(tmp_path, monkeypatch, optimizer):
    network, config = seeded(Awkward), config_in(tmp_path, optimizer=optimizer)
    stream = torch.get_rng_state()
    whole = forcefield.train(config_in(tmp_path / "whole", optimizer=optimizer), network=network)
    assert torch.equal(stream, torch.get_rng_state())
    assert torch.equal(network.pair.weight, seeded(Awkward).pair.weight)

    steps, real = iter(range(100)), Optimizer.step
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            Optimizer, "step", lambda *given: (next(steps) == 8 and signal.raise_signal(2)) or real(*given)
        )
        forcefield.train(config, network=network)
    with pytest.raises(ValueError, match="own network, 'Awkward'"):
        forcefield.train(config, resume=True)
    resumed = forcefield.train(tmp_path / "run" / "config.yaml", resume=True, network=Awkward())

    first, second = (forcefield.load(each.model_path, network=Awkward()) for each in (whole, resumed))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert torch.equal(first.own_network.fixed, network.fixed) and first.own_network.scale != network.scale
    first.save(tmp_path / "copy.safetensors")
    atoms = sample("ethanol_test")
    atoms.calc = forcefield.Calculator(forcefield.load(tmp_path / "copy.safetensors", Awkward()), "float64")
    np.testing.assert_allclose(next(first.predict(atoms))[1].forces, atoms.get_forces(), atol=1e-5)
    hessian = atoms.calc.get_hessian(atoms)
    assert hessian.any() and np.allclose(hessian, hessian.T)
    assert forcefield.info(whole.model_path)["network"]["name"] == "Awkward"
    assert forcefield.info(whole.model_path)["parameters"] == 15 + 800 + 1 + 15

    tuning = config_in(tmp_path / "tuning", start_from=whole.model_path, epochs=1)
    assert forcefield.train(tuning, network=Awkward()).errors["train"]["frames"] == 38
    tuning = config_in(tmp_path / "in_memory", start_from=first, epochs=1)
    assert forcefield.train(tuning).errors["train"]["frames"] == 38


def test_the_example_learns_forces_and_stress(tmp_path):
    data = {"train": SAMPLES / "crystal_test.xyz"}
    config = {"data": data, "training": {"epochs": 15, "batch_size": 1}, "output": tmp_path}
    errors = forcefield.train(config, network=seeded(ExampleNetwork, 3.5, 16, 1)).errors["train"]
    frames = forcefield.data.read(data["train"])
    for name in ("forces", "stress"):
        assert errors[name]["rmse"] < 0.5 * 1000 * np.std([getattr(each, name) for each in frames])


def test_a_file_opens_only_with_the_code_that_wrote_it(tmp_path, molecule_model):
    path = forcefield.train(config_in(tmp_path, epochs=1), network=seeded(Awkward)).model_path
    for file, network, message in [
        (path, None, "own network, 'Awkward'. Give an instance"),
        (path, ExampleNetwork(), "other weights"),
        (path, Awkward(power=3), "gives other energies"),
        (path, Awkward, "must be an instance"),
        (molecule_model, Awkward(), "built-in network"),
    ]:
        with pytest.raises(ValueError, match=message):
            forcefield.load(file, network=network)
    with pytest.raises(ValueError, match=r"model\.cutoff is for the built-in"):
        forcefield.train(config_in(tmp_path / "other") | {"model": {"cutoff": 4}}, network=Awkward())


class Headed(ExampleNetwork):
    """`made` gives each head from the atoms' energies and the batch."""

    def __init__(self, **made):
        super().__init__(3.0, 4, 1, 4)
        self.made, self.heads = made, tuple(made)

    def forward(self, batch):
        energies = super().forward(batch)
        return {"energies": energies} | {name: make(energies, batch) for name, make in self.made.items()}


def charges(energies, batch):
    return energies.tanh()


def dipole(energies, batch):
    terms = batch.vectors * energies[batch.senders, None]
    return ops.scatter_nd_add(terms.new_zeros(len(energies), 3), batch.receivers[:, None], terms)


def changed(network, **attributes):
    for name, value in attributes.items():
        setattr(network, name, value)
    return network


def train_briefly(folder, network, frames, data=None, **training):
    config = {
        "data": {"train": frames, **(data or {})},
        "training": {"epochs": 1, **training},
        "output": folder,
    }
    return forcefield.train(config, network=network)


@pytest.mark.parametrize("is_local", [True, False])
def test_free_atoms_keep_their_energies(tmp_path, is_local):
    known, frames = {"H": -10.7, "C": -48.8, "O": -102.5}, sample("ethanol_test", ":8")
    hydrogen, network = ase.Atoms("H"), changed(seeded(Headed), is_local=is_local)
    hydrogen.calc = SinglePointCalculator(hydrogen, energy=known["H"])
    configured = {"reference_energies": {symbol: known[symbol] for symbol in "CO"}}
    outcome = train_briefly(tmp_path, network, [hydrogen, *frames], configured)
    potential = forcefield.load(outcome.model_path, network)
    assert forcefield.info(outcome.model_path)["reference_energies"] == known
    for symbol, energy in known.items():
        assert next(potential.predict(ase.Atoms(symbol)))[1].energy == pytest.approx(energy, abs=1e-9)
    spread = np.std([each.get_potential_energy() for each in frames])
    (errors,) = forcefield.evaluate(potential, frames).values()
    assert errors["energy"]["rmse"] < 1500 * spread
    other = forcefield.load(outcome.model_path, network)
    other.network.set_bindings(other.binding_energies + 1, other.network.is_known)
    with pytest.raises(ValueError, match="another model"):
        other.load_state_dict(potential.state_dict())
    if is_local:
        apart = next(potential.predict(ase.Atoms("CO", [[0, 0, 0], [2.99, 0, 0]])))[1]
        assert apart.energy == pytest.approx(known["C"] + known["O"], abs=1e-3)
        forcefield.check_model(potential)


def test_only_trained_heads_are_predicted_and_the_file_knows_them(tmp_path):
    frames, network = sample("ethanol_test", ":6"), seeded(Headed, charges=charges, dipole=dipole)
    for atoms in frames:
        atoms.calc.results["dipole"] = np.ones(3)
    outcome = train_briefly(tmp_path, network, frames, dipole_weight=1)
    assert outcome.errors["train"]["dipole"]["unit"] == "10⁻³ e Å"
    assert forcefield.info(outcome.model_path)["network"]["heads"] == ["dipole"]
    result = next(forcefield.load(outcome.model_path, network).predict(frames))[1]
    assert result.dipole.any() and result.charges is None
    for other, message in [
        (Headed(dipole=lambda *given: -dipole(*given)), "gives other dipole"),
        (Headed(charges=charges), "head 'dipole', which this Headed lacks"),
        (Headed(dipole=dipole, gap=charges), r"safetensors: Headed has the head 'gap'.*properties\.py"),
        (Headed(dipole=lambda *given: given.missing), "safetensors: this Headed fails"),
    ]:
        with pytest.raises(ValueError, match=message):
            forcefield.load(outcome.model_path, other)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda: Headed(charges=lambda e, b: e - e.mean()), "head 'charges' depends on the batch"),
        (lambda: Headed(charges=lambda e, b: dipole(e, b)[:, 0]), "head 'charges' .* does not rotate"),
        (lambda: Headed(dipole=lambda e, b: e[:, None].expand(-1, 3)), "head 'dipole' .* does not rotate"),
        (lambda: Headed(energy=charges), "cannot have the head 'energy'"),
        (lambda: Headed(charges=lambda e, b: e * nn.Embedding(2, 1)(b.states).new_ones(())), "-1 for a free"),
        (lambda: Headed(charges=lambda e, b: (e[:, None] @ torch.ones(1, 1))[:, 0]), "register_buffer"),
        (lambda: changed(Headed(), receptive_field=2.0), "at least its cutoff"),
        (lambda: changed(Headed(), heads=4), "heads must name outputs"),
        (lambda: changed(Headed(), heads="gap"), "heads must name outputs"),
        (lambda: changed(Headed(), heads=nn.ModuleList()), "heads is a layer"),
    ],
)
def test_the_check_refuses_broken_heads_and_attributes(network, message):
    with pytest.raises(ValueError, match=message):
        forcefield.check_model(seeded(network))


class Natural(Headed):
    def __init__(self):
        super().__init__(charges=charges, dipole=dipole, features=lambda e, b: torch.stack([e, e * e], 1))
        self.cutoff, self.outputs = np.float32(3), nn.ModuleList([nn.LazyLinear(4)])
        self.attention = nn.TransformerEncoderLayer(4, 2, 4, activation="gelu", batch_first=True)
        self.last = nn.utils.weight_norm(nn.Linear(4, 1))

    def forward(self, batch):
        found = super().forward(batch)
        self.kept = [self.outputs[0](found["energies"][:, None])]
        return found | {"energies": self.last(self.attention(self.kept[0][:, None])).view(-1)}


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_everyday_torch_code_works(tmp_path):
    forcefield.check_model(network := seeded(Natural))
    frames = sample("ethanol_test", ":4")
    outcome = train_briefly(tmp_path, network, frames)
    calculator = forcefield.Calculator(forcefield.load(outcome.model_path, Natural()))
    forces = calculator.get_forces(frames[0])
    assert forces.any() and np.array_equal(forces, copy.deepcopy(calculator).get_forces(frames[0]))
    assert (calculator.get_property("force_uncertainty", frames[0]) > 0).all()


@pytest.mark.parametrize(
    ("name", "keys"), [("Hirsh", ("hirsh",)), ("hirsh", ("Hirsh",)), ("gap", "gap"), ("lambda", ("lambda",))]
)
def test_a_row_that_could_never_be_trained_is_refused(name, keys):
    with pytest.raises(ValueError, match=name):
        Property(name, True, (), "e", keys=keys)


ROWS = """
    Property("density", True, (), "e/Å³", keys=("density",)),
    Property("gap", False, (), "eV", keys=("gap",)),
"""
SCRIPT = """
import ase.io, forcefield, torch
from forcefield.model.tensors import Outputs
from mine import ExampleNetwork as Magnetic

class Mine(forcefield.ExampleNetwork):
    heads = ("density",)
    def forward(self, batch):
        return dict.fromkeys(("energies", "density"), super().forward(batch))

def train(output, resume, kind=Mine, **training):
    config = {"data": {"train": "frames.xyz"}, "training": training, "output": output}
    return forcefield.train(config, network=kind(3.0, 4, 1, 4), resume=resume)

torch.manual_seed(0)
frames = ase.io.read("frames.xyz", ":")
outcome = train("magnetic", False, Magnetic, epochs=60, magmoms_weight=1)
potential = forcefield.load(outcome.model_path, Magnetic(3.0, 4, 1, 4))
forcefield.check_model(potential)
forcefield.predict(potential, frames, "out.xyz")
found = forcefield.Calculator(potential).get_property("magmoms", frames[0])
assert abs(found - ase.io.read("out.xyz", 0).get_magnetic_moments()).max() < 1e-5
assert outcome.errors["validation"]["magmoms"]["rmse"] < 500 * frames[0].get_magnetic_moments().std()

train("old", True, epochs=2)
print(Outputs._fields[4:], train("new", False, epochs=1, density_weight=1).errors["train"]["density"]["unit"])
frames[0].arrays["density"] += 1
ase.io.write("frames.xyz", frames)
train("new", True, epochs=2, density_weight=1)
"""


def patched(text, diff):
    lines, at = text.splitlines(), 0
    for sign, line in ((each[0], each[1:]) for each in diff.splitlines()):
        if sign == "+":
            lines.insert(at, line)
        else:
            at = lines.index(line, at)
            lines[at : at + 1] = [line] * (sign == " ")
        at += sign != "-"
    return "\n".join(lines)


@pytest.mark.slow
def test_new_rows_train_as_the_manual_says_whatever_their_unit_and_stop_no_older_run(tmp_path):
    frames = sample("ethanol_test", ":4")
    for atoms in frames:
        atoms.arrays["density"], atoms.info["gap"] = np.ones(9), 2.0
        atoms.calc.results["magmoms"] = atoms.numbers / 8
    ase.io.write(tmp_path / "frames.xyz", frames)
    train_briefly(tmp_path / "old", Headed(), tmp_path / "frames.xyz")

    steps = re.sub(r"(?m)^   ", "", doc_text("development.md#Adding a label"))
    row, head = re.findall(r"```diff\n(.*?)```", steps, re.DOTALL)
    package = shutil.copytree(ROOT / "forcefield", tmp_path / "forcefield")
    table = package / "data" / "properties.py"
    table.write_text(table.read_text().replace("_ROWS = [\n", f"_ROWS = [{ROWS}{row[1:]}"))
    (tmp_path / "mine.py").write_text(patched((package / "model/networks/example.py").read_text(), head))
    result = python("-c", SCRIPT, cwd=tmp_path)
    assert result.stdout == "('charges', 'dipole', 'density', 'gap', 'magmoms') 10⁻³ e/Å³\n", result.stderr
    assert "The data have changed since the run began" in result.stderr
