"""Times mass-mapping commands against scripts that read and write the same files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from astropy.io import fits
from safetensors.torch import load_file
from scipy import fft
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, cg
from threadpoolctl import threadpool_limits
from torch import Tensor

from measure import BF16, Array, Bench, Timing, measure_best_time, require_equal, time_call
from torch_models import UNet
from torch_peers import Network, make_model_variants

DENOISER = Path(__file__).resolve().parents[1] / "massmap/networks/weights/denoiser.safetensors"
MAP_COUNT, MAP_SIZE, PIXEL_ARCMIN = 64, 360, 0.29
BORDER = 24  # masked pixels, wide enough that no method adds padding
PIXEL_RADIANS = np.radians(PIXEL_ARCMIN / 60)

Solver = Callable[[Array, Array], Array]  # from G1 and G2 to the convergence


def simulate_shear(bench: Bench) -> Array:
    """Writes shear.fits at about the depth of COSMOS, and returns its noise map."""
    galaxy_counts = np.pad(
        np.random.default_rng(0).poisson(5, (MAP_SIZE - 2 * BORDER,) * 2), BORDER
    )
    sigma = np.where(galaxy_counts > 0, 0.28 / np.sqrt(np.maximum(galaxy_counts, 1)), 0).astype(
        np.float32
    )
    header = fits.Header({"PIXSCALE": PIXEL_ARCMIN})
    images = [fits.ImageHDU(sigma, header, name) for name in ("G1", "G2", "SIGMA")]
    fits.HDUList([fits.PrimaryHDU(), *images]).writeto(bench.work_directory / "like.fits")
    map_options = (
        f"--count {bench.scale_count(MAP_COUNT, 2)} --size {MAP_SIZE} --pixel-arcmin {PIXEL_ARCMIN}"
    )
    bench.run_command(f"s3data simulate-kappa {map_options} -o truth.fits")
    bench.run_command("s3data simulate-shear truth.fits --like like.fits -o shear.fits")
    return sigma


def make_kaiser_squires(sigma: Array) -> Callable[[Array], Array]:
    """Returns a function from G1 and G2 to BMODE and SNR, which every method also writes."""
    rms = 2.4 / PIXEL_ARCMIN / np.sqrt(8 * np.log(2))
    response = make_shear_kernel() * np.exp(-2 * (np.pi * rms * abs(make_frequency_grid())) ** 2)
    squares = abs(fft.ifft2(response)) ** 2
    variance = fft.irfft2(fft.rfft2(squares) * fft.rfft2(sigma**2))
    is_near_data = variance >= variance[sigma > 0].min()
    scale = np.where(is_near_data, np.maximum(variance, 1e-30) ** -0.5, 0).astype(np.float32)
    inverse = response.conj().astype(np.complex64)

    def invert_shear(gamma: Array) -> Array:
        modes = fft.ifft2(inverse * fft.fft2((gamma[0] + 1j * gamma[1]) * (sigma > 0)))
        modes -= modes[sigma > 0].mean()
        return np.stack([modes.imag, modes.real * scale])

    return invert_shear


def solve_file(bench: Bench, solver: Solver, count: int, map_function: Any = map) -> Array:
    with fits.open(bench.work_directory / "shear.fits") as hdus:
        g1, g2 = (hdus[name].data[:count].astype(np.float32) for name in ("G1", "G2"))
        sigma = hdus["SIGMA"].data.astype(np.float32)
    kappa = np.stack([*map_function(solver, g1, g2)])
    kappa -= kappa[:, sigma > 0].mean(1)[:, None, None]
    b_mode, snr = np.stack([*map_function(make_kaiser_squires(sigma), np.stack([g1, g2], 1))], 1)
    images = [fits.PrimaryHDU(kappa), fits.ImageHDU(b_mode), fits.ImageHDU(snr)]
    fits.HDUList(images).writeto(bench.work_directory / "peer.fits", overwrite=True)
    return kappa


def read_skytape_maps(bench: Bench) -> Array:
    return np.asarray(fits.getdata(bench.work_directory / "kappa.fits", "KAPPA"))


def make_frequency_grid() -> Array:
    """Returns kx + i ky, in cycles per pixel."""
    k = fft.fftfreq(MAP_SIZE)
    return np.asarray(k + 1j * k[:, None])


def make_shear_kernel() -> Array:
    k = make_frequency_grid()
    return np.asarray(k**2 / np.maximum(abs(k) ** 2, 1e-30), np.complex64)


def make_plug_and_play_solver(
    network: Network, sigma: Array, summary: Any, signal: float
) -> Solver:
    step, noise_level = summary["step"], summary["noise_level"]
    total_rms = float(np.hypot(signal, noise_level))
    observed_fraction = gaussian_filter(1.0 * (sigma > 0), 4, mode="wrap", truncate=8)
    observed_fraction = np.clip(observed_fraction / observed_fraction[sigma > 0].mean(), 1e-3, 1)
    damping = torch.tensor(observed_fraction ** (noise_level / total_rms) ** 2).float()
    whitening = torch.tensor(np.divide(step, sigma, out=0 * sigma, where=sigma > 0))
    response = torch.tensor(make_shear_kernel())
    features = [
        torch.full((MAP_SIZE, MAP_SIZE), np.log(v) / 2)
        for v in (noise_level / signal, PIXEL_ARCMIN)
    ]

    def solve(g1: Array, g2: Array) -> Array:
        gamma = torch.tensor(g1 + 1j * g2)
        kappa: Tensor = torch.zeros(MAP_SIZE, MAP_SIZE)
        for _ in range(8):
            residual = whitening * (gamma - torch.fft.ifft2(response * torch.fft.fft2(kappa)))
            noisy = kappa + torch.fft.ifft2(response.conj() * torch.fft.fft2(residual)).real
            output = network(torch.stack([noisy / total_rms, *features])[None])[0, 0]
            kappa = damping * (
                (signal / total_rms) ** 2 * noisy + signal * noise_level / total_rms * output
            )
            kappa -= kappa.mean()
        return kappa.cpu().numpy()

    return solve


@torch.no_grad()
def time_plug_and_play(bench: Bench) -> Timing:
    sigma = simulate_shear(bench)
    timing, summary = bench.time_command(
        "s3infer massmap shear.fits --method pnp --no-bounds -o kappa.fits"
    )
    skytape_maps = read_skytape_maps(bench)
    count = min(len(skytape_maps), 6)
    timing.extrapolated_from = f"{count} maps"
    (bench.work_directory / "denoiser.safetensors").symlink_to(DENOISER)
    metadata = bench.run_command("s3data info denoiser.safetensors")
    unet = UNet(3, [int(width) for width in metadata["widths"].split(",")])
    unet.load_state_dict(load_file(DENOISER))
    for name, _, network in make_model_variants(bench, unet, torch.zeros(1, 3, MAP_SIZE, MAP_SIZE)):
        solver = make_plug_and_play_solver(network, sigma, summary, float(metadata["signal_rms"]))
        require_equal(
            name, solve_file(bench, solver, 1), skytape_maps[0], 0.2 if name == BF16 else 1e-3
        )
        seconds = (
            time_call(partial(solve_file, bench, solver, count))[0] * len(skytape_maps) / count
        )
        timing.peer_seconds[name] = min(seconds, timing.peer_seconds.get(name, np.inf))
    return timing


def evaluate_power_law(ell: Array) -> Array:
    return np.asarray(2e-10 * (np.maximum(ell, 10) / 2000) ** -1.5)


def make_wiener_solver(sigma: Array) -> Solver:
    """Uses float32 conjugate gradients and real FFTs, with Skytape's preconditioner and rtol."""
    weight = np.divide(1, sigma**2, out=0 * sigma, where=sigma > 0)
    excess = weight - weight.mean()
    half = np.s_[..., : MAP_SIZE // 2 + 1]
    power = (
        evaluate_power_law(2 * np.pi * abs(make_frequency_grid()[half]) / PIXEL_RADIANS)
        / PIXEL_RADIANS**2
    )
    to_kappa = np.sqrt(power / (1 + power * weight.mean())).astype(np.float32)
    kernel = fft.ifft2(make_shear_kernel())
    to_shear = to_kappa * fft.rfft2(np.stack([kernel.real, kernel.imag]))
    from_shear = to_shear.conj()

    def apply_adjoint(gamma: Array) -> Array:
        return np.ravel(fft.irfft2((from_shear * fft.rfft2(gamma)).sum(0)))

    def apply_matrix(u: Array) -> Array:
        gamma = fft.irfft2(to_shear * fft.rfft2(u.reshape(MAP_SIZE, MAP_SIZE)))
        return np.asarray(u + apply_adjoint(excess * gamma))

    def solve(g1: Array, g2: Array) -> Array:
        operator = LinearOperator((MAP_SIZE**2,) * 2, apply_matrix, dtype=np.float32)
        u, _ = cg(operator, apply_adjoint(weight * np.stack([g1, g2])), rtol=1e-5)
        return np.asarray(fft.irfft2(to_kappa * fft.rfft2(u.reshape(MAP_SIZE, MAP_SIZE))))

    return solve


def time_wiener(bench: Bench) -> Timing:
    sigma = simulate_shear(bench)
    ell = np.geomspace(10, 1e5, 20)
    np.savetxt(bench.work_directory / "cl.txt", np.c_[ell, evaluate_power_law(ell)])
    timing, _ = bench.time_command(
        "s3infer massmap shear.fits --method wiener --no-bounds --spectrum cl.txt -o kappa.fits"
    )
    solve = partial(solve_file, bench, make_wiener_solver(sigma), bench.scale_count(MAP_COUNT, 2))
    with fft.set_workers(bench.thread_count):
        timing.peer_seconds["SciPy"], kappa = measure_best_time(solve)
    with ThreadPoolExecutor(bench.thread_count) as pool, threadpool_limits(1):
        timing.peer_seconds["SciPy with a map on each thread"], _ = measure_best_time(
            partial(solve, pool.map)
        )
    require_equal("SciPy", kappa, read_skytape_maps(bench), 3e-3)
    peer_snr = fits.getdata(bench.work_directory / "peer.fits", 2)
    require_equal("SciPy", peer_snr, fits.getdata(bench.work_directory / "kappa.fits", "SNR"), 1e-2)
    return timing
