"""Times whole commands, and prints the tables of the manual that need no peer.

Times include process start-up and file I/O. Memory is the maximum resident size of any rank.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from astropy.io import fits

from binning_cases import save_catalogue
from measure import measure_best_time

BUILD = Path(__file__).resolve().parents[1] / "build"
MPIRUN = "mpirun --allow-run-as-root --bind-to none -n 2"


def measure_run(command: str, launcher: str = "") -> tuple[float, float]:
    """Returns the wall time in seconds and the peak memory in GiB."""
    arguments = f"{launcher} {BUILD}/bin/{command} --quiet --overwrite".split()
    timer = ["/usr/bin/time", "--format=%M", "--output=peak"]  # excludes Python's own RSS
    start = time.perf_counter()
    subprocess.run(timer + arguments, check=True)
    return time.perf_counter() - start, int(Path("peak").read_text()) / 2**20


def measure_command(command: str, launcher: str = "") -> tuple[float, float]:
    os.sync()
    seconds, (_, memory) = measure_best_time(lambda: measure_run(f"{command} -o out", launcher))
    return seconds, memory


def print_row(*cells: object) -> None:
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def simulate_rings(nside: int, count: int, shuffled: bool = False) -> str:
    name = f"rings-{nside}-{count}-{shuffled}.fits"
    if not Path(name).exists():
        measure_run(f"s3data simulate-rings --nside {nside} --rings {count} --offsets 1 -o {name}")
        if shuffled:
            with fits.open(name, "update") as hdus:
                np.random.default_rng(0).shuffle(hdus[1].data.view("V28", np.ndarray))
    return name


def simulate_shear(size: int, count: int = 1) -> str:
    name = f"shear-{size}-{count}.fits"
    if not Path(name).exists():
        measure_run(f"s3data simulate-kappa --size {size} --count {count} -o kappa.fits")
        measure_run(f"s3data simulate-shear kappa.fits -o {name}")
    return name


def simulate_catalogue(count: int, suffix: str) -> str:
    path = Path(f"galaxies-{count}.{suffix}")
    if not path.exists():
        save_catalogue(path, count)
    return f"{path} --pixel-arcmin 0.5"


def print_growth_table() -> None:
    print_header("Command", "Input", "s", "GiB", "Ten times that: s", "GiB")
    scans = "2.4 M observations", simulate_rings(256, 1350), simulate_rings(512, 6752)
    fields = "One map of 647²", simulate_shear(647), simulate_shear(2048)
    cubes = "100 maps of 64²", simulate_shear(64, 100), simulate_shear(64, 1000)
    for command, (size, small, large) in [
        ("s3infer skymap --method destripe", scans),
        ("s3infer skymap --epochs 300", scans),
        ("s3infer massmap --no-bounds", fields),
        ("s3infer massmap --no-bounds --method wiener", fields),
        ("s3infer massmap --no-bounds", cubes),
        (
            "s3data bin",
            (
                "10⁶ galaxies in text",
                simulate_catalogue(10**6, "csv"),
                simulate_catalogue(10**7, "csv"),
            ),
        ),
    ]:
        print_row(
            f"`{command}`",
            size,
            *measure_command(f"{command} {small}"),
            *measure_command(f"{command} {large}"),
        )


def print_wide_table() -> None:
    print_header("Command", "Input", "s", "GiB")
    massmap_command = "s3infer massmap --no-bounds"
    methods = ["unrolled", "pnp", "pnp-residual", "mcalens", "wiener", "ks"]
    for command, size, name in [
        ("s3infer skymap", "0.9 M observations", simulate_rings(64, 2048)),
        ("s3infer skymap --method destripe", "24 M, shuffled", simulate_rings(512, 6752, True)),
        *(
            (f"{massmap_command} --method {method}", "A map of 1021²", simulate_shear(1021))
            for method in methods
        ),
        ("s3infer massmap", "A map of 360²", simulate_shear(360)),
        ("s3infer massmap", "A map of 4096²", simulate_shear(4096)),
    ]:
        print_row(f"`{command}`", size, *measure_command(f"{command} {name}"))


def print_ranks_table() -> None:
    print_header("Command", "One rank: s", "GiB", "Two ranks: speed-up", "Share of that memory")
    for command, name in [
        ("s3infer skymap --epochs 300", simulate_rings(512, 6752)),
        ("s3infer skymap --epochs 300 --arch 2d-wide", simulate_rings(512, 6752)),
        ("s3train unrolled --steps 100", ""),
        ("s3infer massmap --calibration-maps 40", simulate_shear(360, 16)),
    ]:
        seconds, memory = measure_command(f"{command} {name} --threads 1")
        parallel_seconds, parallel_memory = measure_command(f"{command} {name} --threads 1", MPIRUN)
        print_row(
            f"`{command}`", seconds, memory, seconds / parallel_seconds, parallel_memory / memory
        )


def print_python_table() -> None:
    sys.path.insert(0, str(BUILD / "python"))
    skytape = importlib.import_module("skytape")

    def make_massmap_case(name: str, method: str) -> tuple[str, Callable[[], object]]:
        maps = [fits.getdata(name, image).copy() for image in ("G1", "G2", "SIGMA")]
        options = {"pixel_arcmin": 0.5, "method": method, "no_bounds": True, "quiet": True}
        command = f"s3infer massmap --no-bounds --method {method} {name}"
        return command, lambda: skytape.massmap(*maps, **options)

    def make_skymap_case(name: str, nside: int) -> tuple[str, Callable[[], object]]:
        table = np.array(fits.getdata(name))
        scan = skytape.Rings(*(table[column] for column in table.dtype.names or ()), nside=nside)
        command = f"s3infer skymap --method destripe {name}"
        return command, lambda: skytape.skymap(scan, method="destripe", quiet=True)

    print_header("Case", "Command: s", "Python: s")
    for case, (command, call) in {
        "`ks` on 32²": make_massmap_case(simulate_shear(32), "ks"),
        "`ks` on 2048²": make_massmap_case(simulate_shear(2048), "ks"),
        "`unrolled` on 2048²": make_massmap_case(simulate_shear(2048), "unrolled"),
        "`destripe` on 0.9 M observations": make_skymap_case(simulate_rings(64, 2048), 64),
        "`destripe` on 24 M": make_skymap_case(simulate_rings(512, 6752), 512),
    }.items():
        print_row(case, measure_command(command)[0], measure_best_time(call)[0])
    import_command = [sys.executable, "-c", "import torch"]
    print_row(
        "`import torch`, for scale",
        "",
        measure_best_time(lambda: subprocess.run(import_command))[0],
    )


def print_mission_table() -> None:
    print_header("A whole mission", "s", "GiB")
    name = simulate_rings(2048, 27006)
    for arch in ("2d-wide", "1d"):
        print_row(f"`--arch {arch}`", *measure_command(f"s3infer skymap --arch {arch} {name}"))


def main() -> None:
    tables = {
        "growth": print_growth_table,
        "wide": print_wide_table,
        "ranks": print_ranks_table,
        "python": print_python_table,
        "mission": print_mission_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables, help="mission needs 13 GB of TMPDIR")
    selected_names = parser.parse_args().tables
    with tempfile.TemporaryDirectory() as work_directory:
        os.chdir(work_directory)
        for name in selected_names:
            tables[name]()


if __name__ == "__main__":
    main()
