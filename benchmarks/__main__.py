"""Every benchmark, one after another: ours, the peer's and the ratio.

    pip install -e '.[test,bench]'
    python -m benchmarks [NAME ...]

It needs root, GNU time, wrk and the Debian packages of .ci/run, and takes about 35 minutes on two cores.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

from benchmarks.harness import HEADER

MODULES = (
    "selection", "interfaces", "crossmatching.matching", "crossmatching.probabilities", "reading.formats",
    "reading.recognition", "reading.archives", "models.sky_model", "models.papers", "service.tap",
    "service.desktop", "crossmatching.scale", "observing.forecasts", "observing.charts", "service.load",
)  # fmt: skip
NAMES = {module.rpartition(".")[2]: module for module in MODULES}
PEERS = Path(__file__).resolve().parents[1] / "build" / "peers"


def peer_programs(package: str) -> Path:
    """NWAY and LSDB each have an environment of their own, with the versions that they ask for."""
    programs = PEERS / package / "bin"
    if not (installed := PEERS / package / "installed").exists():
        venv.create(PEERS / package, with_pip=True)
        subprocess.run([programs / "pip", "install", "--quiet", package], check=True)
        installed.touch()
    return programs


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {' '.join(NAMES)}")
    failed = []
    for name in sys.argv[1:] or NAMES:
        environment = dict(os.environ)
        if name == "probabilities":
            environment["PATH"] += f"{os.pathsep}{peer_programs('nway')}"
        elif name == "scale":
            environment["LSDB_PYTHON"] = str(peer_programs("lsdb") / "python")
        print(f"\n## {name}\n\n{HEADER}", flush=True)
        if subprocess.call([sys.executable, "-m", f"benchmarks.{NAMES[name]}"], env=environment):
            failed.append(name)
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
