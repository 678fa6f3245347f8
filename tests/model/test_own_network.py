"""A network that a user writes, from its check to dynamics."""

import signal

import ase.io
import numpy as np
import pytest
import torch
from torch import nn

import forcefield
import ops
from forcefield import ExampleNetwork
from forcefield.training.optim.optimizer import Optimizer
from ops.core import slices
from tests.support import SAMPLES, sample


class Awkward(forcefield.Model):
    """With a bias, a scalar, a buffer, and weights that are frozen, unused or used twice."""

    cutoff = 3.0

    def __init__(self, power=2):
        super().__init__()
        self.power, self.pair, self.unused = power, nn.Linear(2, 5), nn.Linear(3, 200)
        self.again, self.scale = self.pair, nn.Parameter(torch.tensor(1.0))
        self.fixed = nn.Parameter(torch.rand(3, 5), requires_grad=False)
        self.register_buffer("count", torch.tensor(3))

    def forward(self, batch):
        lengths = batch.vectors.norm(dim=1, keepdim=True)
        terms = (
            self.again(torch.cat([lengths, 1 / lengths], 1)).tanh() * self.fixed[batch.species[batch.senders]]
        )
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
    whole = forcefield.train(config_in(tmp_path / "whole", optimizer=optimizer), network=network)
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
    assert torch.equal(first.network.fixed, network.fixed) and first.network.scale != network.scale
    first.save(tmp_path / "copy.safetensors")
    atoms = sample("ethanol_test")
    atoms.calc = forcefield.Calculator(forcefield.load(tmp_path / "copy.safetensors", Awkward()), "float64")
    np.testing.assert_allclose(next(first.predict(atoms))[1].forces, atoms.get_forces(), atol=1e-5)
    hessian = atoms.calc.get_hessian(atoms)
    assert hessian.any() and np.allclose(hessian, hessian.T)
    assert forcefield.info(whole.model_path)["network"]["name"] == "Awkward"

    tuning = config_in(tmp_path / "tuning", start_from=whole.model_path, epochs=1)
    assert forcefield.train(tuning, network=Awkward()).errors["train"]["frames"] == 38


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
