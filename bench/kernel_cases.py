"""The s3bench cases. Peers load the weights, inputs and expected result that s3bench saves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from measure import BF16, Bench, Timing, require_equal
from torch_models import Decoder1d, Decoder2d, UNet
from torch_peers import Network, make_crossing_loss, make_loss_variants, make_model_variants

WINOGRAD_REDUCTION = 4  # F(4×4, 3×3) needs 36 multiplications instead of 144
TRAINING_PASSES = 3  # forward, and the gradients of inputs and weights
# If rounding flips one ReLU in a million, the gradient for random inputs changes by about 1e-3.
GRADIENT_TOLERANCE = 1e-2


def run_s3bench(bench: Bench, case: str) -> tuple[Timing, Any]:
    def run_benchmark(*options: str, thread_count: int | None = None) -> Any:
        filters = [f"--benchmark_filter={case}", "--benchmark_format=json"]
        filters += ["--benchmark_repetitions=5", "--benchmark_min_time=0.3"]
        output = bench.run_program(
            "s3bench", *filters, f"--device={bench.device}", *options, thread_count=thread_count
        )
        return next(run for run in output["benchmarks"] if run.get("aggregate_name") == "median")

    single_thread_seconds = (
        run_benchmark(thread_count=1)["real_time"] / 1000 if bench.is_multithreaded() else None
    )
    result = run_benchmark(f"--save={bench.work_directory}")
    return Timing(result["real_time"] / 1000, single_thread_seconds), result


def load_tensor(bench: Bench, name: str, dtype: type = np.float32) -> Tensor:
    return torch.as_tensor(np.fromfile(bench.work_directory / name, dtype))


def load_weights(bench: Bench, model: nn.Module) -> nn.Module:
    shapes = model.state_dict().items()
    model.load_state_dict(
        {name: load_tensor(bench, name).view(tensor.shape) for name, tensor in shapes}
    )
    return model


def load_images(bench: Bench, name: str, count: int, size: int) -> Tensor:
    return load_tensor(bench, name).view(count, size, size, -1).permute(0, 3, 1, 2).contiguous()


def count_forward_flops(model: nn.Module, x: Tensor) -> float:
    """Counts direct convolutions, excluding the zeros that a transposed convolution inserts."""
    counts: list[float] = []

    def record_flops(layer: Any, _: object, output: Tensor) -> None:
        taps = np.prod(layer.kernel_size) / np.prod(layer.stride)
        counts.append(2 * output.numel() * layer.in_channels * float(taps))

    layers = [layer for layer in model.modules() if hasattr(layer, "kernel_size")]
    hooks = [layer.register_forward_hook(record_flops) for layer in layers]
    with torch.no_grad():
        model(x)
    for hook in hooks:
        hook.remove()
    return sum(counts)


def time_peer(
    bench: Bench, timing: Timing, name: str, run_step: Callable[[], Tensor], tolerance: float = 1e-4
) -> None:
    """Checks the first step's result against the one that s3bench saved."""

    def run_synchronised_step() -> None:
        run_step()
        if bench.device != "cpu":
            torch.cuda.synchronize()

    if name == BF16 or bench.device != "cpu":  # both implementations use TF32 on a GPU
        tolerance = 0.2
    require_equal(name, run_step().detach().cpu(), load_tensor(bench, "result").cpu(), tolerance)
    run_synchronised_step()
    timing.peer_seconds[name] = min(
        bench.measure_median_time(run_synchronised_step), timing.peer_seconds.get(name, np.inf)
    )


def time_unet_forward(bench: Bench) -> Timing:
    timing, _ = run_s3bench(bench, "unet/forward")
    unet, image = load_weights(bench, UNet()), load_images(bench, "input", 1, 384)
    timing.flops = count_forward_flops(unet, image) / WINOGRAD_REDUCTION
    with torch.no_grad():
        for name, _, network in make_model_variants(bench, unet, image):
            time_peer(bench, timing, name, partial(network, image))
    return timing


def time_unet_train_step(bench: Bench) -> Timing:
    timing, _ = run_s3bench(bench, "unet/train_step")
    unet = load_weights(bench, UNet())
    images, targets = (load_images(bench, name, 8, 128) for name in ("input", "target"))
    timing.flops = TRAINING_PASSES * count_forward_flops(unet, images) / WINOGRAD_REDUCTION

    def run_step(network: Network, adam: torch.optim.Adam) -> Tensor:
        adam.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(network(images), targets))
        adam.step()
        first_gradient: Tensor = adam.param_groups[0]["params"][0].grad
        return first_gradient

    for name, model, network in make_model_variants(bench, unet):
        adam = torch.optim.Adam(model.parameters(), fused=True)
        time_peer(bench, timing, name, partial(run_step, network, adam), GRADIENT_TOLERANCE)
    return timing


def time_crossing_loss(bench: Bench, variant: str) -> Timing:
    timing, report = run_s3bench(bench, f"crossing_loss/{variant}")
    timing.bytes = report["bytes_per_second"] * timing.seconds
    pixel = torch.repeat_interleave(load_tensor(bench, "offsets", np.int64).diff()).int()
    cell, cells = load_tensor(bench, "cell", np.int32), load_tensor(bench, "input").requires_grad_()
    loss_function = make_crossing_loss(
        pixel, cell, load_tensor(bench, "weight"), load_tensor(bench, "datum")
    )

    def run_step(loss: Network) -> Tensor:
        return torch.autograd.grad(loss(cells), cells)[0]

    for name, loss in make_loss_variants(bench, loss_function):
        time_peer(bench, timing, name, partial(run_step, loss))
    return timing


def time_decoder(bench: Bench, case: str, decoder: nn.Module, item_count: int) -> Timing:
    timing, _ = run_s3bench(bench, case)
    decoder = load_weights(bench, decoder)
    inputs = load_tensor(bench, "input").view(item_count, -1).requires_grad_()
    gradient = load_tensor(bench, "target").view_as(decoder(inputs))
    timing.flops = TRAINING_PASSES * count_forward_flops(decoder, inputs)

    def run_step(model: nn.Module, network: Network) -> Tensor:
        weights = dict(model.named_parameters())
        gradients = torch.autograd.grad(network(inputs), [*weights.values(), inputs], gradient)
        return gradients[list(weights).index("deconv.0.weight")]

    for name, model, network in make_model_variants(bench, decoder):
        time_peer(bench, timing, name, partial(run_step, model, network), GRADIENT_TOLERANCE)
    return timing


def time_decoder_1d(bench: Bench) -> Timing:
    return time_decoder(bench, "decoder1d/train_step", Decoder1d(), 27006)


def time_decoder_2d(bench: Bench) -> Timing:
    return time_decoder(bench, "decoder2d/train_step", Decoder2d(), 1)
