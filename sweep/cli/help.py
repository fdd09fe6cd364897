"""`--help`, written from the options' own declarations."""

import inspect
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace

from clmodels.options import Option, options_of
from clmodels.protocol import PROTOCOLS, Protocol
from sweep.keys.spelling import spell

#: These lead the list, and then a command's own keys go before those that it shares.
_FIRST = ("table", "figure", "seq", "method", "methods", "data", "protocol", "out", "name")


def print_help(doc: str, settings: type, topics: Sequence[str]) -> None:
    """List a command's keys, or the options of the methods named in `topics`."""
    if topics:
        _print_methods(topics)
        return
    print(doc.strip())
    declared = options_of(settings)
    options = {key: declared[key] for key in _FIRST if key in declared} | {
        key: declared[key] for cls in settings.__mro__ for key in inspect.get_annotations(cls)
    }
    _print_options("Keys (give them as key=value, or in a YAML file with config=FILE)", options)
    if "protocol" not in options:
        return
    quick = PROTOCOLS["quick"]
    fields = {
        f"protocol.{name}": replace(spec, by_protocol={"quick": getattr(quick, name)})
        for name, spec in options_of(Protocol).items()
    }
    _print_options("Protocol fields", fields)
    if "norm_stats" in options:
        print(
            "\nSet a method's options with <method>.<option>=VALUE. To list them, use `--help "
            "<method>`,\nfor example `--help ewc`."
        )


def _print_methods(names: Sequence[str]) -> None:
    from clmodels.methods import find_parts  # loads PyTorch, which plain --help must not

    for part in find_parts("+".join(names)):
        print(f"{part.name}: {inspect.getdoc(part)}")
        options = {f"{part.name}.{name}": spec for name, spec in options_of(part).items()}
        _print_options("Options" if options else "It has no options", options)


def _print_options(title: str, options: Mapping[str, Option]) -> None:
    print(f"\n{title}{':' if options else '.'}")
    width = min(shutil.get_terminal_size().columns, 100)
    for key, spec in options.items():
        others = [
            f"{_value(spec, value)} with protocol={protocol}"
            for protocol, value in spec.by_protocol.items()
            if value != spec.default
        ]
        head = f"  {key}={_value(spec, spec.default)}"
        text = spec.doc
        if spec.choices or spec.kind in (int, float):
            text += f" ({spec.allowed})"
        if others:
            text += f". The default is {', '.join(others)}"
        indent = " " * 32
        lead = head.ljust(32) if len(head) < 31 else indent
        if len(head) >= 31:
            print(head)
        print(textwrap.fill(f"{text}.", width, initial_indent=lead, subsequent_indent=indent))


def _value(spec: Option, value: object) -> str:
    return spec.none_means if value is None else spell(value)
