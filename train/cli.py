"""The `lsic-prvs` command."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence

from lsic_prvs_ops.train.errors import InputError

# Each module has add_flags and run. Only the one that is asked for is imported, as some are slow to.
_COMMANDS = {
    "train": ("train_command", "train PRVS or LSIC"),
    "inpaint": ("inpaint_command", "fill holes in photos"),
    "evaluate": ("evaluation.command", "score a model as the papers do"),
    "check": ("check_command", "test every kernel on this machine against the reference"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="lsic-prvs", description="Image inpainting on fused kernels.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, text) in _COMMANDS.items():
        own = commands.add_parser(name, help=text, description=text)
        if name in arguments[:1]:
            command = importlib.import_module(f"lsic_prvs_ops.train.{module_name}")
            command.add_flags(own)
    flags = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            command.run(flags)
    except (InputError, FloatingPointError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
