"""Runs the programs of the gpu-check bundle under one deadline."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parents[1]
BIN = BUNDLE / "bin"


@dataclass
class Row:
    check: str
    result: str
    passed: bool | None = None  # None for a measurement without a target


class CheckError(Exception):
    pass


@dataclass
class Runner:
    device: str
    deadline: float
    data_directory: Path | None
    work_directory: Path
    thread_count: int

    def capture_output(self, *arguments: str | Path) -> str:
        """Runs a command, and stops it and its children at the deadline."""
        with subprocess.Popen(
            arguments,
            cwd=self.work_directory,
            env=os.environ | {"OMP_NUM_THREADS": str(self.thread_count)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=self.deadline - time.monotonic())
            except subprocess.TimeoutExpired as error:
                os.killpg(process.pid, signal.SIGKILL)
                print(process.communicate()[0][-2000:], file=sys.stderr)
                raise CheckError("exceeded the --seconds deadline") from error
        if process.returncode != 0:
            print(output[-4000:], errors[-4000:], sep="\n", file=sys.stderr)
            last_line = (errors.strip() or output.strip()).rpartition("\n")[2]
            raise CheckError(f"exit {process.returncode}: {last_line}")
        return output

    def run_command(self, command: str, device: str = "cpu") -> dict[str, Any]:
        """Returns the command's summary."""
        program, *arguments = command.split()
        arguments += ["--device", device, "--json", "--quiet", "--overwrite"]
        return dict(json.loads(self.capture_output(BIN / program, *arguments)))

    def link_data_file(self, name: str) -> bool:
        """Symlinks name from --data into work_directory. Returns False if it does not exist."""
        if self.data_directory is None or not (self.data_directory / name).exists():
            return False
        (self.work_directory / name).symlink_to(self.data_directory / name)
        return True


Check = Callable[[Runner], Iterator[Row]]
