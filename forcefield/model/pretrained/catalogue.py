"""The pretrained models that have a name, and downloading them."""

import os
from pathlib import Path
from typing import NamedTuple, TypeGuard

import platformdirs

from forcefield.errors import InputError

SUFFIX = ".nqx"
FOLDER_VARIABLE, ADDRESS_VARIABLE = "FORCEFIELD_MODELS_DIR", "FORCEFIELD_MODELS_URL"

_ADDRESS = "https://github.com/atomicarchitects/nequix/raw/0ffdf881603d2c97f9105c64c3ec2df74dc1c224/models"
_CREDIT = "Nequix, by T. Koker and co-authors: arXiv:2508.16067 and arXiv:2601.07742"
_LICENCE = "MIT; copyright (c) 2025 Teddy Koker"
_THEORY = "PBE, with +U as in the Materials Project; no dispersion"


class Entry(NamedTuple):
    trained_on: str
    sha256: str


MODELS = {
    "nequix-oam-1": Entry(
        "OMat24, sAlex and MPtrj", "6a43475eaeb32a7a049f36c1306d78aa1e7a17e8af37aeda7901c8fec0ca845c"
    ),
    "nequix-oam-1-pft": Entry(
        "OMat24, sAlex, MPtrj and phonons", "4ce693d68886512aab50c84ea2400efd68163e11155f7c7babe98e695177e809"
    ),
    "nequix-omat-1": Entry("OMat24", "2d0802ae7f5915cb488c44d25649d98404a103697e6500abb40f515e003a46a6"),
    "nequix-mp-1": Entry("MPtrj", "1647af8e627e1afa11e2bfadeab0797326513a521afd7dd01606a96f56783eee"),
}


def is_name(model: object) -> TypeGuard[str]:
    """A file of such a name is reached as ./NAME."""
    return isinstance(model, str) and model in MODELS


def facts(sha256: str, file_name: str) -> dict[str, str]:
    """What is known of the file with that digest."""
    for name, entry in MODELS.items():
        if entry.sha256 == sha256:
            terms = {"credit": _CREDIT, "licence": _LICENCE}
            return {"name": name, **terms, "level_of_theory": _THEORY, **entry._asdict()}
    unknown = dict.fromkeys(("licence", "level_of_theory"), "unknown, as this is none of the published files")
    return {"name": file_name, "credit": f"The design is {_CREDIT}", **unknown, "sha256": sha256}


def fetch(name: str) -> Path:
    """Its file in the user's cache, which is downloaded if it is absent or has another checksum."""
    import pooch  # which takes a while

    usual = platformdirs.user_cache_path("forcefield-kit") / "pretrained"
    path = Path(os.environ.get(FOLDER_VARIABLE) or usual).expanduser() / f"{name}{SUFFIX}"
    address = f"{(os.environ.get(ADDRESS_VARIABLE) or _ADDRESS).rstrip('/')}/{path.name}"
    try:
        pooch.retrieve(address, f"sha256:{MODELS[name].sha256}", path.name, path.parent, progressbar=True)
    except (OSError, ValueError) as error:  # the second is for the checksum
        cause = "it has another checksum" if "SHA256" in str(error) else f"{type(error).__name__}: {error}"
        damage = " The file that lies there is damaged." * path.is_file()
        raise InputError(
            f"{name} could not be downloaded ({cause:.200}). Get {address} on a machine that is online, and "
            f"save it as {path}.{damage}"
        ) from error
    return path
