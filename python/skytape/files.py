"""Inspection of the files that Skytape reads and writes."""

from __future__ import annotations

from typing import Any

from ._commands import run_command
from ._dataset import Path
from ._signatures import expose_options


@expose_options("info")
def info(file: Path, **options: Any) -> dict[str, Any]:
    """Describes the contents of a file, like `s3data info`."""
    return run_command("info", {**options, "file": file})[1]


@expose_options("plot")
def plot(file: Path, output: Path, **options: Any) -> dict[str, Any]:
    """Plots the contents of a file as the PNG file `output`, like `s3data plot`."""
    return run_command("plot", {**options, "file": file, "output": output})[1]
