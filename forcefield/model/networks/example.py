"""A small network in plain torch, to read first and to copy."""

import torch
from torch import Tensor, nn

import ops
from forcefield.data.batch import Batch
from forcefield.model.base import Model


class ExampleNetwork(Model):
    """Atoms pass messages that depend on distance, as in SchNet (Schütt et al., arXiv:1706.08566).

    Forces are the gradient of these energies, so they pass through the gradient of `scatter_nd_add`.
    Training on forces differentiates them once more, by the weights: that is its double gradient.
    """

    def __init__(self, cutoff: float = 5.0, channels: int = 48, layers: int = 3, basis: int = 20) -> None:
        super().__init__()
        self.cutoff, self.receptive_field, self.basis = cutoff, layers * cutoff, basis
        self.embedding = nn.Embedding(119, channels)
        self.filters = nn.ModuleList(nn.Linear(basis, channels) for _ in range(layers))
        self.updates = nn.ModuleList(_perceptron(channels, channels) for _ in range(layers))
        self.readout = _perceptron(channels, 1)

    def forward(self, batch: Batch) -> Tensor:
        angles = batch.vectors.norm(dim=1, keepdim=True) * (torch.pi / self.cutoff)  # [edges, 1]
        waves = torch.sin(angles * torch.arange(1, self.basis + 1).to(angles)) / angles  # [edges, basis]
        envelope = (torch.cos(angles) + 1) / 2  # so that a neighbour leaves smoothly

        features = self.embedding(batch.numbers)  # [atoms, channels]
        for radial, update in zip(self.filters, self.updates, strict=True):
            messages = ops.gather_nd(features, batch.senders[:, None]) * radial(waves) * envelope
            received = ops.scatter_nd_add(torch.zeros_like(features), batch.receivers[:, None], messages)
            features = features + update(received)
        return self.readout(features).squeeze(1)


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, inputs), nn.SiLU(), nn.Linear(inputs, outputs))
