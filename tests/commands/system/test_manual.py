"""Runs the manual's commands and Python examples, page by page, with short trainings."""

import os
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.table import Table

from helpers import BIN, HAS_MPI, ROOT, read_image, run_command, save_images

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# Shell wrappers for the programs, and a stub for srun.
PRELUDE = """
set -e
s3data() { command s3data "$@" --overwrite; }
s3infer() { command s3infer "$@" --overwrite; }
s3train() {
  case $1 in
    decoder) command s3train "$@" --overwrite --epochs 10 ;;
    calibration) command s3train "$@" --overwrite ;;
    *) command s3train "$@" --overwrite --steps 2 ;;
  esac
}
mpirun() { command mpirun --allow-run-as-root --oversubscribe "$@" --overwrite; }
srun() { shift; mpirun -n 2 "$@"; }
"""


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def find_command_blocks(page):
    """Omits the build and installation blocks, which .ci/run and .ci/deploy cover."""
    return [
        b for b in find_code_blocks(page, "sh") if re.match(r"s3|mpirun|#!/bin/bash\n#SBATCH", b)
    ]


@pytest.fixture
def _example_inputs(samples):
    """The input files that the manual's examples assume."""
    for name, sample in {"rings": "rings", "lobes": "template", "857-1": "rings"}.items():
        Path(f"{name}.fits").write_bytes((samples / f"{sample}.fits").read_bytes())
    rng = np.random.default_rng(0)
    ra, dec = 0.2 * rng.random((2, 5000)) + [[150], [2]]
    e1, e2 = 0.27 * rng.normal(size=(2, 5000))
    Table({"ra": ra, "dec": dec, "e1": e1, "e2": e2}).write("galaxies.fits")

    Path("runs").mkdir()
    run_command("s3data simulate-kappa --size 32 --count 20 --pixel-arcmin 0.29 -o runs/a.fits")
    run_command("s3data simulate-kappa --size 32 --pixel-arcmin 0.29 --seed 1 -o one.fits")
    run_command("s3data simulate-shear one.fits -o shear.fits")
    maps = read_image("runs/a.fits")
    with h5py.File("runs/a.h5", "w") as file:
        file["kappa"] = maps
    save_images("truth.fits", KAPPA=maps)
    for name in ("theirs", "their-result"):
        save_images(f"{name}.fits", KAPPA=maps / 2)


@pytest.mark.usefixtures("_example_inputs")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_command_blocks(p)], ids=lambda page: page.name
)
def test_commands_run(page):
    if "mpirun" in "".join(find_command_blocks(page)) and not HAS_MPI:
        pytest.skip("built without MPI")
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    script = PRELUDE + "".join(find_command_blocks(page))
    result = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-1000:]


@pytest.mark.usefixtures("_example_inputs")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p, "python")], ids=lambda p: p.name
)
def test_python_examples_run(page):
    namespace = {}
    exec("".join(find_code_blocks(page, "python")), namespace)
    assert np.all(namespace["result"].lower <= namespace["result"].upper)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_link_targets_exist(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
