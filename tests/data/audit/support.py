from pathlib import Path

from forcefield.data import audit as auditing
from forcefield.data.options import ReadOptions
from forcefield.data.settings import Source


def audit_files(files):
    """The report of a set, from the frames of each file's name."""
    sources = [Source(Path(name), ReadOptions()) for name in files]
    return auditing.audit(sources, lambda source: files[source.path.as_posix()])


def audit(name, frames):
    return audit_files({name: frames})
