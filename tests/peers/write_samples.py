"""Rewrites the samples in this directory with the real TOAST and litebird_sim.

Run it in an environment that has bench/tod_requirements.txt. Each sample has the package's files in
tod/, its sky, and the package's own binned and destriped maps.
"""

import shutil
import sys
from pathlib import Path

DIRECTORY = Path(__file__).resolve().parent
sys.path.append(str(DIRECTORY.parents[1] / "bench"))

from tod_peers import main  # noqa: E402

TOAST = "--scan litebird --observations 2 --seconds 4000 --rate 0.2"
LITEBIRD = "--observations 2 --seconds 6000 --rate 0.2"
SAMPLES = {
    "toast": TOAST,
    "toast_hwp": f"{TOAST} --hwp --compress --flags",
    "toast_ground": "--scan ground --observations 1 --seconds 400 --rate 1 --hwp --compress",
    "litebird": LITEBIRD,
    "litebird_hwp": f"{LITEBIRD} --hwp --compress --mjd",
}

for name in sys.argv[1:] or SAMPLES:
    directory = DIRECTORY / name
    shutil.rmtree(directory, ignore_errors=True)
    common = [name.split("_")[0], str(directory), "--nside", "4"]
    main(["simulate", *common, *SAMPLES[name].split()])
    main(["map", *common, "--output", str(directory / "binned.npz")])
    destriping = ["--baseline-seconds", "200", "--tolerance", "1e-10"]
    main(["map", *common, *destriping, "--output", str(directory / "destriped.npz")])
