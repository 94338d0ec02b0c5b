"""Checks the CUDA back end from inside the bundle of scripts/gpu-check.

It prints each row of its table as the result arrives.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpu_correctness import list_correctness_checks
from gpu_runner import Check, CheckError, Row, Runner
from gpu_timings import (
    KERNEL_CASES,
    UNET_CASES,
    fill_compiler_cache,
    time_commands,
    time_epochs,
    time_unet,
)

VERDICTS = {True: "pass", False: "FAIL", None: ""}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--checks", default="", help="a regular expression for the checks to run")
    parser.add_argument("--data", type=Path, help="a directory with the tests' real data")
    parser.add_argument("--seconds", type=float, default=570, help="total timeout")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    deadline = time.monotonic() + options.seconds
    core_count = len(os.sched_getaffinity(0))
    data_directory = options.data.resolve() if options.data else None
    rows: list[Row] = []

    def report_row(row: Row) -> None:
        rows.append(row)
        print(f"| {row.check} | {row.result} | {VERDICTS[row.passed]} |\n", end="", flush=True)

    def run_check(name: str, check: Check, thread_count: int) -> None:
        with tempfile.TemporaryDirectory() as directory:
            runner = Runner(options.device, deadline, data_directory, Path(directory), thread_count)
            try:
                for row in check(runner):
                    report_row(row)
            except (CheckError, ImportError, RuntimeError) as error:
                report_row(Row(name, str(error), False))

    def select_checks(checks: dict[str, Check]) -> dict[str, Check]:
        return {name: check for name, check in checks.items() if re.search(options.checks, name)}

    untimed = select_checks(list_correctness_checks(options.device))
    timed = select_checks({"commands": time_commands, "unet": time_unet, "epochs": time_epochs})
    for case in KERNEL_CASES if options.device != "cpu" else ():
        if ("unet" if case in UNET_CASES else "epochs") in timed:
            untimed[f"compiling {case}"] = partial(fill_compiler_cache, case)

    print(f"| Check on {options.device} | Result | Verdict |\n|---|---|---|", flush=True)
    with ThreadPoolExecutor(core_count) as pool:
        thread_count = max(1, core_count // max(1, len(untimed)))
        list(pool.map(partial(run_check, thread_count=thread_count), untimed, untimed.values()))
    for name, check in timed.items():
        run_check(name, check, core_count)
    return int(not rows or any(row.passed is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
