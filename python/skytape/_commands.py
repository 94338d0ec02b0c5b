"""Runs a command with Python's arguments."""

import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

from . import _core
from ._dataset import Dataset
from ._parameters import convert_argument, get_parameters
from .data import Model

Result = TypeVar("Result", bound=Dataset)


def _print_progress(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def run_command(command: str, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Returns the fields of each resulting dataset, and the summary."""
    parameters = get_parameters(command)
    if unknown := arguments.keys() - parameters.keys():
        raise TypeError(f"'{command}' has no option {', '.join(sorted(unknown))}")
    converted = {
        name: convert_argument(parameters[name], value)
        for name, value in arguments.items()
        if value is not None
    }
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    datasets, summary, warning_messages = _core.run_command(
        command, converted, _print_progress, is_terminal
    )
    for text in warning_messages:
        warnings.warn(text, RuntimeWarning, stacklevel=4)
    return datasets, summary


def compute_datasets(
    result_type: type[Result], command: str, arguments: Mapping[str, Any]
) -> list[Result]:
    if "output" in arguments:
        raise TypeError("there is no option output; call write() on the result")
    datasets, summary = run_command(command, arguments)
    results = []
    for provenance, fields in datasets:
        results.append(result_type._from_result(*fields))
        results[-1]._provenance, results[-1].summary = provenance, summary
    return results


def train_model(command: str, arguments: Mapping[str, Any]) -> Model:
    return Model(os.fspath(arguments["output"]), run_command(command, arguments)[1])
