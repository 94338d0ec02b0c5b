"""Times map-making commands against scripts that read and write the same files."""

from dataclasses import dataclass
from functools import partial

import healpy as hp
import numpy as np
import torch
from astropy.io import fits
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from measure import Array, Bench, Timing, measure_best_time, require_equal, time_call
from torch_models import Decoder2d
from torch_peers import Network, make_crossing_loss, make_loss_variants

EPOCH_COUNT = 1000
GRID = (1024, 512)


@dataclass
class Rings:
    ring: Array
    pixel: Array
    phase: Array
    signal: Array
    weight: Array
    pixel_count: int

    def sum_per_pixel(self, values: Array) -> Array:
        return np.bincount(self.pixel, values, self.pixel_count)


def scale_nside(bench: Bench, nside: int) -> int:
    """Observation and pixel counts are proportional to nside squared."""
    return max(nside >> max(round(-np.log2(bench.scale) / 2), 0), 16)


def simulate_rings(bench: Bench, nside: int, ring_count: int) -> None:
    scaled = scale_nside(bench, nside)
    size = f"--nside {scaled} --rings {ring_count * scaled // nside}"
    bench.run_command(f"s3data simulate-rings {size} --offsets 1 -o rings.fits")


def read_rings(bench: Bench) -> Rings:
    table, header = fits.getdata(bench.work_directory / "rings.fits", header=True)
    types = {"RING": "i4", "PIXEL": "i4", "PHASE": "f4", "SIGNAL": "f8", "WEIGHT": "f8"}
    ring, pixel, phase, signal, weight = (table[n].astype(dtype) for n, dtype in types.items())
    return Rings(ring, pixel, phase, signal, weight, 12 * header["NSIDE"] ** 2)


def save_map(bench: Bench, hits: Array, binned: Array, correction: Array) -> Array:
    cleaned = np.where(hits > 0, binned - correction, hp.UNSEEN)
    hp.write_map(
        bench.work_directory / "peer.fits", [cleaned, hits, correction], dtype=float, overwrite=True
    )
    return cleaned


def read_skytape_map(bench: Bench) -> Array:
    return np.asarray(hp.read_map(bench.work_directory / "map.fits", field=None, dtype=float))


def destripe_in_scipy(bench: Bench) -> Array:
    """Solves for ring offsets by conjugate gradients, with Skytape's preconditioner and rtol."""
    data = read_rings(bench)
    shape = (data.ring.max() + 1, data.pixel_count)
    ring_pixel_weights = sparse.coo_array((data.weight, (data.ring, data.pixel)), shape)
    hits, ring_weight = data.sum_per_pixel(data.weight), np.bincount(data.ring, data.weight)
    inverse_hits = np.divide(1, hits, out=0 * hits, where=hits > 0)
    weighted = data.weight * data.signal
    binned = data.sum_per_pixel(weighted) * inverse_hits
    transposed, scale = ring_pixel_weights.T, ring_weight**-0.5

    def apply_matrix(u: Array) -> Array:
        return np.asarray(
            u - scale * (ring_pixel_weights @ (inverse_hits * (transposed @ (scale * u))))
        )

    rhs = scale * (np.bincount(data.ring, weighted) - ring_pixel_weights @ binned)
    u, _ = cg(LinearOperator((len(rhs),) * 2, apply_matrix, dtype=float), rhs, rtol=1e-5)
    return save_map(bench, hits, binned, inverse_hits * (transposed @ (scale * u)))


def time_destripe(bench: Bench) -> Timing:
    simulate_rings(bench, 512, 6752)
    timing, _ = bench.time_command("s3infer skymap rings.fits --method destripe -o map.fits")
    timing.peer_seconds["SciPy"], peer_map = measure_best_time(partial(destripe_in_scipy, bench))
    signal, hits, correction = read_skytape_map(bench)
    observed = hits > 0
    removed = (signal + correction - peer_map)[observed]
    require_equal(
        "SciPy", removed - removed.mean(), correction[observed] - correction[observed].mean(), 1e-3
    )
    return timing


def prepare_loss(bench: Bench) -> tuple[Network, Array]:
    """Does a fit's work outside the epoch loop. Returns the loss function and the binned map."""
    data = read_rings(bench)
    hits = data.sum_per_pixel(data.weight)
    binned = data.sum_per_pixel(data.weight * data.signal) / np.maximum(hits, 1e-30)
    row = ((data.ring + 0.5) * (GRID[0] / (data.ring.max() + 1))).astype(np.int32)
    column = (data.phase * (GRID[1] / (2 * np.pi))).astype(np.int32) % GRID[1]
    cell, datum = row * GRID[1] + column, data.signal - binned[data.pixel]
    pixel, order = torch.as_tensor(data.pixel).sort()
    loss = make_crossing_loss(
        pixel,
        torch.as_tensor(cell)[order],
        *(torch.as_tensor(values).float()[order] for values in (data.weight, datum)),
    )
    correction = data.sum_per_pixel(data.weight * np.zeros(GRID).ravel()[cell])
    return loss, save_map(bench, hits, binned, correction)


def time_wide_decoder(bench: Bench) -> Timing:
    simulate_rings(bench, 1024, 8600)
    timing, _ = bench.time_command(
        f"s3infer skymap rings.fits --arch 2d-wide --epochs {EPOCH_COUNT} -o map.fits",
        time_single_thread=False,
    )
    setup_seconds, (loss_function, binned) = time_call(partial(prepare_loss, bench))
    signal, hits, correction = read_skytape_map(bench)
    require_equal("PyTorch", binned[hits > 0], (signal + correction)[hits > 0], 1e-5)
    decoder, inputs = Decoder2d(), torch.zeros(1, 1, requires_grad=True)
    adam = torch.optim.Adam([inputs, *decoder.parameters()], fused=True)

    def run_epoch(loss: Network) -> None:
        adam.zero_grad()
        value = loss(decoder(inputs).ravel())
        torch.autograd.backward(value)
        adam.step()
        value.item()

    for name, loss in make_loss_variants(bench, loss_function):
        run_epoch(loss)
        timing.peer_seconds[name] = setup_seconds + EPOCH_COUNT * bench.measure_median_time(
            partial(run_epoch, loss)
        )
    timing.extrapolated_from = "a few epochs"
    return timing


def time_spectrum(bench: Bench) -> Timing:
    values = np.random.default_rng(0).normal(size=12 * scale_nside(bench, 512) ** 2)
    hp.write_map(bench.work_directory / "map.fits", values, dtype=float)
    timing, _ = bench.time_command("s3data spectrum map.fits -o cl.txt")

    def run_healpy() -> Array:
        power = hp.anafast(hp.read_map(bench.work_directory / "map.fits"))
        np.savetxt(bench.work_directory / "peer.txt", power)
        return np.asarray(power)

    timing.peer_seconds["healpy"], power = measure_best_time(run_healpy)
    require_equal("healpy", power, np.loadtxt(bench.work_directory / "cl.txt")[:, 1], 1e-6)
    return timing
