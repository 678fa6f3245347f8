"""Download the public benchmark sets, acac and rMD17, and verify their checksums."""

import argparse
import hashlib
import http.client
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import NamedTuple

from forcefield.errors import RunError
from forcefield.storage.files import replacing

TIMEOUT_SECONDS = 60
LARGEST_FILE_BYTES = 16_000_000  # ten times the largest file listed


class Dataset(NamedTuple):
    credit: str
    address: str  # of the folder that holds the files
    checksums: dict[str, str]  # SHA-256 by file name


DATASETS = {
    "acac": Dataset(
        credit="Acetylacetone, in eV and Å. MIT licence. Cite Batatia et al., arXiv:2205.06643.",
        address="https://raw.githubusercontent.com/davkovacs/BOTNet-datasets/"
        "29e6d467317e4b5967b7ea5cbee54de953fa0d45/dataset_acac",
        checksums={
            "isolated_atoms.xyz": "b74f321b453374621b447d65c60979f70df1b7182c8ee0215388b2c574f33823",
            "test_H_transfer.xyz": "ea4d76c79cf4cfccd2f93eaf755172b0b648886c4907eb0f82dff07a77530743",
            "test_MD_300K.xyz": "2291f3186a3cc6a5e05e92952c84a9237ca53f862d78fd3316a769360719ec43",
            "test_MD_600K.xyz": "d5a5bba154ec43f915eb7529f86ec3af60e6f911743859daba030181a0378ff7",
            "test_dihedral.xyz": "0c2246a593579de5a4450698d5f4ba5802b095824b7f211aa5889339967c6809",
            "train_300K.xyz": "8f5706d6902360555a5be59395612d2afc3489a75688388a58e7275fdad68af3",
        },
    ),
    "rmd17": Dataset(
        credit="Revised MD17, in kcal/mol and Å. CC0. Cite Christensen and von Lilienfeld, arXiv:2007.09593.",
        address="https://raw.githubusercontent.com/andersx/rmd17-npz/"
        "4f6bb0a186822c90d47cd98b7a27991fe0b3173b/rmd17-npz",
        checksums={
            "rmd17_aspirin_test_01.npz": "a3c3b61e782d01e6dd649a126004903f7873e8e7ee5034135abfdb8873be711d",
            "rmd17_aspirin_train_01.npz": "d460f0e43a1a9411b55cdcd9cdbeb9466ae62851ac91392516ab88e4ebc68143",
            "rmd17_ethanol_test_01.npz": "c3594a0f93d5992e02f9eb671392fb2e5021b3fa4f902417886966d1e4f64e1e",
            "rmd17_ethanol_train_01.npz": "096946747b8d9dcfa042b44f8debbd3da387dfe1586b659e3be789cc4927316a",
        },
    ),
}


def fetch(url: str, checksum: str) -> bytes:
    """The content at `url`, if it arrives whole and has the SHA-256 digest `checksum`."""
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read(LARGEST_FILE_BYTES)
            missing_bytes = response.length
    except urllib.error.HTTPError as error:
        raise RunError(f"{url} answered with HTTP status {error.code}") from error
    except urllib.error.URLError as error:
        raise RunError(f"cannot reach {url}: {error.reason}") from error
    except (OSError, http.client.HTTPException) as error:
        raise RunError(f"the transfer from {url} failed: {error!r}") from error
    if len(content) == LARGEST_FILE_BYTES:
        raise RunError(f"{url} is far larger than the published file")
    if missing_bytes:
        raise RunError(f"{url} was cut off after {len(content)} of {len(content) + missing_bytes} bytes")
    if (digest := hashlib.sha256(content).hexdigest()) != checksum:
        raise RunError(f"{url} has the checksum {digest}, but the published file has {checksum}")
    return content


def download(url: str, checksum: str, path: Path) -> str:
    """Make `path` hold the published file, and say what that took."""
    existed = path.exists()
    if existed and hashlib.sha256(path.read_bytes()).hexdigest() == checksum:
        return "already there"
    path.parent.mkdir(parents=True, exist_ok=True)
    content = fetch(url, checksum)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return "replaced, since its checksum was wrong" if existed else "downloaded"


def web_address(text: str) -> str:
    parts = urllib.parse.urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or not text.isascii():
        raise argparse.ArgumentTypeError(f"'{text}' is not an http:// or https:// address in ASCII")
    return text.rstrip("/")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("datasets"),
        metavar="DIR",
        help="where to save (default: datasets)",
    )
    parser.add_argument(
        "--mirror",
        type=web_address,
        metavar="URL",
        help="fetch from URL/acac/ and URL/rmd17/ instead of GitHub",
    )
    args = parser.parse_args(arguments)

    for folder, dataset in DATASETS.items():
        print(f"{folder}: {dataset.credit}")
        address = f"{args.mirror}/{folder}" if args.mirror else dataset.address
        for name, checksum in dataset.checksums.items():
            path = args.output / folder / name
            try:
                print(f"  {path}: {download(f'{address}/{name}', checksum, path)}", flush=True)
            except RunError as error:
                print(f"error: {path} was not saved: {error}.", file=sys.stderr)
                print("Run again to continue, or name another source with --mirror URL.", file=sys.stderr)
                return 1
            except OSError as error:
                print(f"error: cannot save {path}: {error.strerror}. Try another --output.", file=sys.stderr)
                return 2
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
