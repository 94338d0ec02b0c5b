"""Models that s3train saves give the same output in PyTorch, here in float64."""

import healpy as hp
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, cg

from helpers import (
    ROOT,
    compute_shear,
    make_shear_kernel,
    read_image,
    read_table,
    run_command,
    save_images,
)
from lensing import (
    apply_filter,
    apply_shear_adjoint,
    compute_mode_power,
    compute_weights,
    run_massmap,
    save_padded_shear,
    save_spectrum,
    subtract_mean,
)

torch = pytest.importorskip("torch")
torch_models = pytest.importorskip("torch_models")


def load_model(model, path):
    tensors = {name: torch.tensor(values).double() for name, values in load_file(path).items()}
    inputs = tensors.pop("inputs", None)
    tensors.pop("ring_offsets", None)
    model.double().requires_grad_(False).load_state_dict(tensors)
    return model, inputs


def test_plug_and_play_with_saved_unet_matches_pytorch():
    run_command("s3train denoiser --steps 60 --crop 32 -o model.safetensors")
    rng = np.random.default_rng(0)
    sigma = np.zeros((64, 72))
    sigma[16:47, 20:55] = rng.uniform(0.08, 0.12, (31, 35))
    g1, g2 = 0.1 * rng.normal(size=(2, 64, 72))
    shear = save_images("s.fits", 0.7, G1=g1, G2=g2, SIGMA=sigma)
    summary = run_command(
        "s3infer massmap --no-bounds --model model.safetensors", shear, "-o k.fits"
    )
    step, noise_level = summary["step"], summary["noise_level"]

    unet, _ = load_model(torch_models.UNet(inputs=3), "model.safetensors")
    signal = float(safe_open("model.safetensors", "np").metadata()["signal_rms"])
    total_rms = np.hypot(signal, noise_level)
    features = [np.full_like(g1, np.log(value) / 2) for value in (noise_level / signal, 0.7)]
    whitening = np.divide(step, sigma, out=np.zeros_like(sigma), where=sigma > 0)
    observed_fraction = gaussian_filter(1.0 * (sigma > 0), 4, mode="wrap", truncate=8)
    damping = (
        np.clip(observed_fraction / observed_fraction[sigma > 0].mean(), 1e-3, 1)
        ** (noise_level / total_rms)
        ** 2
    )
    kappa = np.zeros_like(g1)
    for _ in range(8):
        residual = np.fft.fft2(whitening * (g1 + 1j * g2 - compute_shear(kappa)))
        noisy = kappa + np.fft.ifft2(make_shear_kernel(g1.shape).conj() * residual).real
        output = unet(torch.tensor(np.stack([noisy / total_rms, *features]))[None])[0, 0].numpy()
        kappa = (signal / total_rms) ** 2 * noisy + signal * noise_level / total_rms * output
        kappa = damping * kappa - np.mean(damping * kappa)
    assert output.std() > 0.05
    np.testing.assert_allclose(read_image("k.fits"), kappa - kappa[sigma > 0].mean(), atol=1e-6)


def test_pretrained_unrolled_network_matches_pytorch():
    gamma, sigma = save_padded_shear(
        noise=(0.07, 0.15), gamma=compute_shear(0.3 * (np.indices((72, 80)).sum(0) == 70))
    )
    save_spectrum()
    weight, power = compute_weights(sigma), compute_mode_power(sigma.shape)
    power[0, 0] = 0
    local_weight = max((weight * np.roll(weight, 1, axis)).sum() for axis in (0, 1)) / weight.sum()
    signal, error = np.sqrt([power.mean(), np.mean(power / (1 + power * local_weight))])
    features = (
        np.log([0.5, signal / 0.015, signal * local_weight**0.5, error * local_weight**0.5]) / 2
    )

    unet = torch_models.UNet(inputs=11)
    unet.head = torch.nn.Conv2d(16, 4, 1)
    load_model(unet, ROOT / "massmap/networks/weights/unrolled.safetensors")
    whitening = np.sqrt(power / (1 + power * weight.mean()))

    def apply_matrix(u):
        gamma = compute_shear(apply_filter(u.reshape(sigma.shape), whitening))
        return (
            u
            + apply_filter(apply_shear_adjoint((weight - weight.mean()) * gamma), whitening).ravel()
        )

    rhs = apply_filter(apply_shear_adjoint(weight * gamma), whitening).ravel()
    u, _ = cg(LinearOperator((sigma.size,) * 2, apply_matrix), rhs, rtol=1e-3)  # as in s3infer
    wiener = apply_filter(u.reshape(sigma.shape), whitening)
    state = np.zeros((4, *sigma.shape))
    for _ in range(4):
        gradient = apply_shear_adjoint(weight * (gamma - compute_shear(wiener + error * state[0])))
        channels = [
            wiener / signal,
            gradient / local_weight**0.5,
            (weight / local_weight) ** 0.5,
            *state,
        ]
        stack = np.stack([*channels, *(features[:, None, None] + 0 * sigma)])
        state += unet(torch.tensor(stack)[None])[0].numpy()
    assert abs(error * state[0]).max() > 0.02
    expected = subtract_mean(wiener + error * state[0], sigma)
    np.testing.assert_allclose(
        run_massmap("padded.fits --spectrum cl.txt"), expected, atol=2e-4 * expected.max()
    )


@pytest.mark.parametrize(
    ("arch", "model"),
    [
        ("1d", torch_models.Decoder1d()),
        ("2d", torch_models.Decoder2d(4, (2, 2), 16)),
        ("2d-wide", torch_models.Decoder2d()),
    ],
)
def test_saved_decoder_reproduces_map_correction(samples, arch, model):
    options = samples / "rings.fits", f"--arch {arch} --epochs 300"
    run_command("s3train decoder", *options, "-o model.safetensors")
    run_command("s3infer skymap", *options, "-o map.fits")
    decoder, inputs = load_model(model, "model.safetensors")
    tensors = load_file("model.safetensors")
    scale = float(safe_open("model.safetensors", "np").metadata()["signal_scale"])

    table = read_table(samples / "rings.fits")
    ring, pixel, weight = (np.array(table[name]) for name in ("RING", "PIXEL", "WEIGHT"))
    cells = decoder(inputs).numpy()
    row = ((ring + 0.5) / 301 * len(cells)).astype(int)
    column = (np.array(table["PHASE"], float) / (2 * np.pi) * cells.shape[1]).astype(int)
    removed = scale * (cells[row, column] + tensors["ring_offsets"][ring])
    expected = np.bincount(pixel, weight * removed) / np.bincount(pixel, weight)
    assert scale * cells.std() > 0.05
    assert np.ptp(hp.read_map("map.fits", field=2) - expected) < 1e-4
