"""Settings from `[tool.triton-san]` in pyproject.toml. The keys are the options, so a new option is a new key."""

import argparse
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from triton_san.report.suppressions import ANY

_TABLE = "triton-san"
_SUB_TABLES = ("explore",)  # each is handed over unparsed, as the option NAME_table
# These say what to do this once. In a file, write-baseline would make every run pass.
_NOT_SETTINGS = {"help", "config", "no-config", "write-baseline"}
_LARGEST_BYTES = 8 << 20
_MOST_KEY_PARTS = 64  # the parser's memory grows with the square of their number
_KEY_PART = r"""[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_LONG_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{_MOST_KEY_PARTS}}}")

Actions = Mapping[str, argparse.Action]


class _Cancel(argparse.Action):
    """`--no-strict` and the like, which only have to be seen on the command line."""

    def __call__(self, *_: Any, **__: Any) -> None:
        pass


def _opposite(key: str) -> str:
    return key.removeprefix("no-") if key.startswith("no-") else f"no-{key}"


def _keys(parser: argparse.ArgumentParser) -> Actions:
    named = ((name[2:], action) for action in parser._actions for name in action.option_strings if name[:2] == "--")
    return {key: action for key, action in named if key not in _NOT_SETTINGS and not isinstance(action, _Cancel)}


def add_options(parser: argparse.ArgumentParser) -> None:
    """Call this when the parser has all its other options."""
    keys = _keys(parser)
    for key in map(_opposite, keys):
        if key not in keys:
            parser.add_argument(f"--{key}", action=_Cancel, nargs=0, dest=argparse.SUPPRESS, help=argparse.SUPPRESS)
    group = parser.add_argument_group(
        "settings", f"[tool.{_TABLE}] in pyproject.toml sets any option; --no-OPTION cancels what it sets."
    )
    group.add_argument("--config", type=Path, metavar="FILE", help="read this file, and not the nearest pyproject.toml")
    group.add_argument("--no-config", action="store_true", help="read no settings")


def _read(path: Path, is_required: bool) -> dict[str, Any] | None:
    with path.open("rb") as file:
        data = file.read(_LARGEST_BYTES + 1)
    text = data.decode(json.detect_encoding(data), errors="replace")
    # Most projects have no settings, and whether their file is sound is then not our business.
    if not is_required and not re.search("triton.?san", text, re.IGNORECASE):
        return None
    if len(data) > _LARGEST_BYTES:
        raise ValueError(f"it is larger than {_LARGEST_BYTES >> 20} MiB")
    if _LONG_KEY.search(text):
        raise ValueError(f"it has a key of over {_MOST_KEY_PARTS} dotted parts")
    import msgspec

    tools = msgspec.to_builtins(msgspec.toml.decode(text)).get("tool")
    tools = tools if isinstance(tools, dict) else {}
    if misspelt := [name for name in tools if name != _TABLE and re.fullmatch("triton.?san", name, re.IGNORECASE)]:
        raise ValueError(f"[tool.{misspelt[0]}] must be spelt [tool.{_TABLE}]")
    if not isinstance(tools.get(_TABLE, None if is_required else {}), dict):
        raise ValueError(f"it has no table [tool.{_TABLE}]")
    return tools.get(_TABLE)


def _candidates() -> Iterator[Path]:
    """The nearest first, and none from outside the repository."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(folder / "pyproject.toml"):
            yield folder / "pyproject.toml"
        if os.path.exists(folder / ".git"):
            return


def _resolve(key: str, value: Any, known: Actions) -> tuple[str, Any]:
    """The option that a key stands for. `cuda = false` is `--no-cuda`."""
    if key in known:
        return key, value
    if _opposite(key) in known and known[_opposite(key)].nargs == 0:
        return _opposite(key), not value if isinstance(value, bool) else value
    if key in _NOT_SETTINGS:
        raise ValueError(f"{key} is not a setting: give --{key} on the command line")
    import difflib

    (nearest,) = difflib.get_close_matches(key.lower().replace("_", "-"), [k.removeprefix("no-") for k in known], 1, 0)
    raise ValueError(f"unknown key {key!r}; did you mean {nearest!r}?")


def _texts(action: argparse.Action, value: Any, folder: Path) -> list[str]:
    """What the command line would have had, for each time that the option is given."""
    items = value if isinstance(value, list) else [value]
    is_path = action.metavar in ("FILE", "DIR")
    if not all(type(item) in ((str,) if is_path else (str, int, float)) for item in items):
        raise ValueError(f"expected {action.metavar or ' or '.join(action.choices or ())}, not {json.dumps(value)}")
    texts = [str(folder / item) if is_path else str(item) for item in items]
    if isinstance(action, argparse._AppendAction) or not isinstance(value, list):
        return texts
    if "," not in str(action.metavar):
        raise ValueError("expected one value, not a list")
    return [",".join(texts)] if texts else []


def _set(parser: argparse.ArgumentParser, options: argparse.Namespace, key: str, value: Any, folder: Path) -> None:
    action = _keys(parser)[key]
    if action.nargs == 0 or (action.nargs == "?" and isinstance(value, bool)):
        if not isinstance(value, bool):
            raise ValueError(f"expected true or false, not {json.dumps(value)}")
        if value:
            action(parser, options, action.const, f"--{key}")
        return
    for text in _texts(action, value, folder):
        converted: Any = action.type(text) if callable(action.type) else text
        if action.choices and converted not in action.choices:
            raise ValueError(f"expected {' or '.join(map(str, action.choices))}, not {text!r}")
        action(parser, options, converted, f"--{key}")


def apply(parser: argparse.ArgumentParser, arguments: Sequence[str], options: argparse.Namespace) -> None:
    """Adds to the parsed `options` the settings that the command line doesn't override. Raises ValueError."""
    (commands,) = (action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    settable = (one for one in commands.values() if "--config" in one._option_string_actions)
    known = {key: action for one in settable for key, action in _keys(one).items()}
    own = commands[options.tool]
    ours = arguments[: len(arguments) - len(getattr(options, "command", ()))]
    given = {word[2:].partition("=")[0] for word in ours if word.startswith("--")}
    wanted = [] if "disable" in given else [[kind, ANY] for kind in getattr(options, "enabled", ())]
    for path in [] if options.no_config else [options.config] if options.config else _candidates():
        place = str(path)
        try:
            table = _read(path, is_required=bool(options.config))
            for name, value in (table or {}).items():
                place = f"{path}: [tool.{_TABLE}]"
                if name in _SUB_TABLES and isinstance(value, dict):
                    setattr(options, f"{name}_table", value)
                    continue
                key, value = _resolve(name, value, known)
                place += f" {name}"
                if key in _keys(own) and given.isdisjoint((key, _opposite(key))):
                    _set(own, options, key, value, path.parent)
        except (OSError, ValueError, RecursionError, argparse.ArgumentTypeError) as error:
            raise ValueError(f"{place}: {getattr(error, 'strerror', None) or error}") from None
        if table is not None:
            break
    if wanted:  # --enable overrides the file's `disable`
        options.suppressions = [one for one in options.suppressions if one not in wanted]
