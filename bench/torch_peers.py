"""PyTorch execution modes for a network or a loss: eager, compiled, bf16 and ONNX Runtime."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from measure import BF16, Bench

EAGER, COMPILED, ONNX = "PyTorch eager", "PyTorch compiled", "ONNX Runtime"

Network = Callable[[Tensor], Tensor]


def compile_function(bench: Bench, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    torch.compiler.reset()
    return torch.compile(function, mode="default" if bench.device == "cpu" else "reduce-overhead")


def wrap_in_bf16(bench: Bench, network: Network) -> Network:
    autocast = torch.autocast(torch.device(bench.device).type, torch.bfloat16)
    wrapped: Network = autocast(network)
    return lambda x: wrapped(x).float()


def wrap_in_layout(network: Network, layout: torch.memory_format) -> Network:
    return lambda x: network(x.contiguous(memory_format=layout) if x.dim() == 4 else x)


def export_to_onnx_runtime(bench: Bench, model: nn.Module, example: Tensor) -> Network:
    import onnxruntime

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    path = bench.work_directory / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (example,), path, input_names=["x"], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = bench.thread_count
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def make_model_variants(
    bench: Bench, original: nn.Module, example: Tensor | None = None
) -> Iterator[tuple[str, nn.Module, Network]]:
    """Yields each peer's name, its copy of the model, and a function that calls that copy.

    An example input selects inference mode. Eager PyTorch is run in both memory formats.
    """
    layouts = [torch.channels_last, torch.contiguous_format]
    has_images = any(weight.dim() == 4 for weight in original.parameters())
    configurations: list[tuple[str, torch.memory_format, Callable[[Any], Network]]] = [
        *((EAGER, layout, lambda model: model) for layout in layouts[: 1 + has_images]),
        (COMPILED, layouts[0], lambda model: compile_function(bench, model)),
        (BF16, layouts[0], lambda model: wrap_in_bf16(bench, model)),
    ]
    if example is not None and bench.device == "cpu" and find_spec("onnxruntime"):
        configurations.append(
            (ONNX, layouts[1], lambda model: export_to_onnx_runtime(bench, model, example))
        )
    for name, layout, wrap in configurations:
        if name != COMPILED or bench.use_compiler:
            model = copy.deepcopy(original).to(memory_format=layout)
            model.train(example is None).requires_grad_(example is None)
            # Freezing lets the compiler pack the weights once.
            with torch._inductor.config.patch(freezing=example is not None):
                yield name, model, wrap_in_layout(wrap(model), layout)


def make_crossing_loss(pixel: Tensor, cell: Tensor, weight: Tensor, datum: Tensor) -> Network:
    """Returns the loss as a function of the cells, for observations sorted by pixel."""
    hits = torch.zeros(int(pixel[-1]) + 1).index_add(0, pixel, weight).clamp(min=1e-30)

    def compute_loss(cells: Tensor) -> Tensor:
        residual = datum - cells.index_select(0, cell)
        mean = torch.zeros_like(hits).index_add(0, pixel, weight * residual) / hits
        return (weight * (residual - mean.index_select(0, pixel)).square()).sum()

    return compute_loss


def make_loss_variants(bench: Bench, loss: Network) -> Iterator[tuple[str, Network]]:
    yield EAGER, loss
    if bench.use_compiler:
        yield COMPILED, compile_function(bench, loss)
    if bench.use_compiler and bench.is_multithreaded():  # multithreaded sums use atomics
        torch.set_num_threads(1)
        yield f"{COMPILED} on one thread", compile_function(bench, loss)
        torch.set_num_threads(bench.thread_count)
