"""The ops, training and prediction on a GPU, against the CPU. Without one, they run on a simulated device."""

import os

import ase.io
import numpy as np
import pytest
import torch
from ase.build import bulk

import forcefield
import ops
from forcefield.errors import InputError, RunError
from forcefield.training import step as workload
from forcefield.training.gradients import Gradients
from forcefield.training.optim.soap import Soap
from ops.core import bounds
from tests.ops.examples import EXAMPLES, REDUCTIONS
from tests.support import ROOT, log_of, python, sample, tiny_config, weights_of

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8, torch.int32, torch.int64]


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_op_and_two_gradients_on_cuda(cuda, name):
    def results(device):
        floats, indices = ([each.to(device) for each in group] for group in EXAMPLES[name].inputs())
        last = [EXAMPLES[name].function(*(each.requires_grad_() for each in floats), *indices)]
        found = [*last]
        for _ in range(2):
            total = sum(each.square().sum() for each in last)
            found += (last := torch.autograd.grad(total, floats, create_graph=True))
        return [each.cpu() for each in found]

    torch.testing.assert_close(results(cuda), results("cpu"))


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("in_order", [False, True])
def test_each_reduction_and_dtype_on_cuda(cuda, request, in_order, reduce, include_self):
    if in_order:
        request.getfixturevalue("deterministic")
    generator = torch.Generator().manual_seed(0)
    x, source = (torch.randint(1, 4, shape, generator=generator) for shape in [(9, 3), (30, 3)])
    index = torch.randint(-7, 7, (30, 3), generator=generator)
    others = {"mean": [torch.complex64], "amax": [torch.bool], "amin": [torch.bool]}
    for dtype in DTYPES + others.get(reduce, [torch.bool, torch.complex64]):
        base, updates = ((each > 1 if dtype is torch.bool else each).to(dtype) for each in (x, source))
        if dtype.is_floating_point:
            updates[0, 0] = torch.nan
        found, expected = (
            ops.scatter_reduce(base.to(device), 0, index.to(device), updates.to(device), reduce, include_self)
            for device in (cuda, "cpu")
        )
        torch.testing.assert_close(found.cpu(), expected, equal_nan=True)


def test_a_few_rows_in_place_on_cuda(cuda):
    x, index, updates = torch.zeros(3, 500).half(), torch.tensor([[7], [-1], [7]]), torch.ones(3, 3).half()
    found = ops.scatter_nd_add_(x.to(cuda).T, index.to(cuda), updates.to(cuda))
    assert torch.equal(found.cpu(), ops.scatter_nd_add(x.T, index, updates))


def test_a_bad_index_on_cuda_raises_or_is_deferred(cuda):
    x, index = torch.ones(3).to(cuda), torch.tensor([[1], [3]]).to(cuda)
    with pytest.raises(IndexError, match=r"index\[1, 0\] is 3"):
        ops.gather_nd(x, index)
    with bounds.deferred(flag := bounds.new_flag(cuda)):
        ops.gather_nd(x, index[:1])
        assert not flag
        ops.scatter_nd_add(x, index, x[:2])
    assert flag


def trained(folder, device, resume=False, **training):
    folder.mkdir(exist_ok=True)
    frames = [*sample("ethanol_test", ":8"), *sample("crystal_test", ":2")]
    config = tiny_config(
        folder, frames, {"on_error": "ignore"}, {"cutoff": 3}, {"batch_size": 3, "epochs": 5, **training}
    )
    return forcefield.train(config, {"device": device}, resume=resume)


def losses(outcome):
    return [float(row["validation_loss"]) for row in log_of(outcome.model_path.parent)]


def test_training_on_cuda_follows_the_cpu_and_moves_to_it(cuda, tmp_path):
    expected = losses(trained(tmp_path / "cpu", "cpu", optimizer="adamw"))
    assert expected[-1] < 0.95 * expected[0]
    for graphs in (False, True):
        outcome = trained(tmp_path / str(graphs), "cuda", optimizer="adamw", cuda_graphs=graphs)
        np.testing.assert_allclose(losses(outcome), expected, rtol=1e-3)
    assert len(losses(trained(tmp_path / "True", "cpu", resume=True, optimizer="adamw", epochs=6))) == 6


def test_soap_on_cuda_takes_the_cpus_steps(cuda):
    """On gradients of full rank: a real run's first bases are degenerate, so rounding steers it."""
    gradients, found = (
        torch.randn(45, 128, generator=torch.Generator().manual_seed(0), dtype=torch.float64),
        [],
    )
    for device, replays in [("cpu", None), (cuda, None), (cuda, workload.CudaGraphs(cuda))]:
        weights = torch.ones(128, dtype=torch.float64).to(device)
        soap = Soap(weights, [torch.Size([2, 8, 8])], 8, 0.1, replays)
        for step, gradient in enumerate(gradients):
            soap.step(gradient.to(device), 0.01 * step)
        found.append(weights.cpu())
    torch.testing.assert_close(found[1:], [found[0]] * 2, rtol=0, atol=1e-5)


def test_deterministic_runs_on_cuda_give_the_same_bits(cuda, tmp_path):
    first, second = (trained(tmp_path / name, "cuda", deterministic=True, epochs=1) for name in "ab")
    assert (
        torch.equal(weights_of(first), weights_of(second))
        and not torch.are_deterministic_algorithms_enabled()
    )


def test_a_run_that_runs_out_of_memory_on_cuda_can_be_resumed(cuda, tmp_path, monkeypatch):
    def greedy(self, batch):
        self.sums.new_empty(2**45)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"out of memory.*--resume"):
        patch.setattr(Gradients, "add", greedy)
        trained(tmp_path, "cuda", epochs=1)
    assert len(losses(trained(tmp_path, "cuda", resume=True, epochs=1))) == 1


@pytest.mark.parametrize("name", ["model_v1", "model_v1_polar"])
def test_predictions_on_cuda_equal_those_on_the_cpu(cuda, name, command, tmp_path):
    model = ROOT / "tests" / "files" / f"{name}.safetensors"
    small = sample("ethanol_test").copy()
    large = bulk("CO", "rocksalt", 4.2, cubic=True) * 5  # enough for the mesh
    large.rattle(0.05)
    for atoms in (small, large[:300], large):
        results = []
        for device in ("cuda", "cpu"):
            (calculator := forcefield.Calculator(model, "float64", device)).calculate(
                atoms, ["force_uncertainty"]
            )
            results.append(calculator.results | {"hessian": calculator.get_hessian(small)})
        for key, expected in results[1].items():
            np.testing.assert_allclose(results[0][key], expected, rtol=1e-5, atol=1e-8)

    positions = torch.tensor(small.positions).repeat(2, 1).to(cuda).requires_grad_()
    outputs = forcefield.load(model).to(cuda)(
        torch.tensor(small.numbers).repeat(2).to(cuda), positions, [9, 9]
    )
    (gradient,) = torch.autograd.grad(outputs.energy.sum(), positions)
    assert outputs.forces.device == cuda
    torch.testing.assert_close(-gradient.cpu(), outputs.forces.cpu(), rtol=0, atol=1e-5)

    ase.io.write(tmp_path / "in.xyz", small)
    assert (
        command(
            "predict",
            "--model",
            model,
            tmp_path / "in.xyz",
            "--device",
            "cuda",
            "--output",
            tmp_path / "out.xyz",
        )[0]
        == 0
    )
    np.testing.assert_allclose(
        ase.io.read(tmp_path / "out.xyz").get_forces(), outputs.forces[:9].detach().cpu(), atol=1e-5
    )


def test_two_ranks_on_cuda_follow_one(cuda, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    one = trained(tmp_path, "cuda", optimizer="adamw")
    arguments = ["--config", tmp_path / "train.yaml", "device=cuda", f"output={tmp_path / 'two'}"]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        2,
    ]
    finished = python(*launcher, "-m", "forcefield", "train", *arguments, timeout=900)
    assert finished.returncode == 0, finished.stderr
    np.testing.assert_allclose(
        [float(row["validation_loss"]) for row in log_of(tmp_path / "two")], losses(one), rtol=1e-3
    )


@pytest.mark.slow
def test_the_hardware_tests_pass_on_a_simulated_device():
    """It takes a process of its own, as it changes torch for good."""
    arguments = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "tests.gpu.simulated",
        "-k",
        "on_cuda",
        ROOT / "tests" / "gpu",
    ]
    finished = python(*arguments, cwd=ROOT, env=os.environ | {"SIMULATED_GPU": "1"}, timeout=900)
    assert finished.returncode == 0 and " passed, 1 skipped" in finished.stdout, finished.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_gpu_that_is_not_there_is_an_error(tmp_path, molecule_model, command):
    with pytest.raises(InputError, match="sees no CUDA GPU"):
        trained(tmp_path, "cuda")
    with pytest.raises(InputError, match="does not work on the CPU"):
        trained(tmp_path, "auto", cuda_graphs=True)
    assert not (tmp_path / "run").exists()
    for name, message in [("cuda:1", "sees no CUDA GPU"), ("gpu", "must be auto, cpu, cuda")]:
        status, _, messages = command(
            "evaluate", "--model", molecule_model, tmp_path / "frames.xyz", "--device", name
        )
        assert status == 2 and message in messages
