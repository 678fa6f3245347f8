"""Run the command in the arguments, print its peak resident memory in GB, and exit with its status.

A process inherits the peak of the one that starts it, so that one has to be as small as this.
"""

import resource
import subprocess
import sys

status = subprocess.run(sys.argv[1:], check=False).returncode
print(
    resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
)
sys.exit(status)
