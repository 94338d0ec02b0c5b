from collections.abc import Callable, Mapping
from typing import Any

class InputError(ValueError): ...

version: str

def run_command(
    name: str,
    arguments: Mapping[str, list[Any]],
    print: Callable[[str], object],
    is_terminal: bool,
    /,
) -> tuple[list[Any], dict[str, Any], list[str]]: ...
def write_output(path: bytes, kind: str, dataset: object, overwrite: bool, /) -> None: ...
def list_parameters(command: str, /) -> list[Any]: ...
