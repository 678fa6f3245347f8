"""Writing a Nequix file of random weights."""

import json

import numpy as np

ALL_NUMBERS = [*range(1, 84), *range(89, 95)]


def write_nqx(
    path, numbers=ALL_NUMBERS, channels=(128, 64, 32, 32), layers=4, width=64, cutoff=6.0, **changes
):
    """By default, of the published models' shape."""
    rng, top = np.random.RandomState(0), len(channels) - 1  # a generator whose stream never changes
    header = {
        "atomic_numbers": numbers,
        "hidden_irreps": " + ".join(f"{count}x{at}{'eo'[at % 2]}" for at, count in enumerate(channels)),
        **{"lmax": top, "n_layers": layers, "cutoff": cutoff, "index_weights": False, "layer_norm": True},
        **{
            "radial_basis_size": 8,
            "radial_mlp_size": width,
            "radial_mlp_layers": 2,
            "radial_polynomial_p": 6.0,
        },
        **{"mlp_init_scale": 4.0, "scale": 0.8, "shift": -4.0, "avg_n_neighbors": 30.0},
    }
    arrays, incoming = [rng.normal(-2, 1, len(numbers))], [len(numbers)]
    for layer in range(layers):
        outgoing = channels if layer < layers - 1 else channels[:1]
        mixed, gathered = [sum(outgoing), *outgoing[1:]], [0] * len(outgoing)
        for source, count in enumerate(incoming):
            for edge in range(top + 1):
                for result in range(abs(source - edge), min(source + edge + 1, len(outgoing)), 2):
                    gathered[result] += count
        radial = [(8, width), (width, width), (width, sum(gathered))]
        arrays += [rng.normal(0, 3 * shape[0] ** -0.5, shape) for shape in radial]
        for pairs in ((incoming, incoming), (gathered, mixed), (incoming, mixed)):
            arrays += [rng.normal(size=shape) for shape in zip(*pairs, strict=False)]
        arrays += [rng.normal(8, 2, count) for count in mixed]
        incoming = outgoing
    with path.open("wb") as file:
        file.write(json.dumps(header | changes).encode() + b"\n")
        for array in [*arrays, rng.normal(size=(channels[0], 1))]:
            np.save(file, array.astype(np.float32))
    return path
