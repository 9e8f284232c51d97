"""Column names: their units, and finding the one that a user means."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from rtsid.errors import InputError

_UNIT_IN_NAME = re.compile(r"(.*?[^\s_])[\s_]*+(?:[(（]([^()]*)[)）]|\[([^\[\]]*)\])")
_MOST_LISTED = 20


def split_unit(name: str) -> tuple[str, str]:
    """`Speed (rpm)` is `Speed` in `rpm`. The number in `x[0]` is part of the name."""
    match = _UNIT_IN_NAME.fullmatch(name) if name.endswith((")", "）", "]")) else None
    unit = (match[2] or match[3] or "").strip() if match else ""
    return (match[1], unit) if match and not unit.isdigit() else (name, "")


def find(name: str, names: Sequence[str]) -> int | None:
    """Where `name` is, whatever its case and with or without its unit. None if it is absent or could be two."""
    if names.count(name) == 1:
        return names.index(name)
    for found in (
        [i for i, other in enumerate(names) if folded(other) == folded(name)],
        [i for i, other in enumerate(names) if folded(split_unit(other)[0]) == folded(name)],
        [i for i, other in enumerate(names) if folded(other) == folded(split_unit(name)[0])],
    ):
        if found:
            return found[0] if len(found) == 1 else None
    return None


def require(name: str, names: Sequence[str], source: str, advice: str) -> int:
    """As `find`, with a message that lists what `source` does have."""
    index = find(name, names)
    if index is not None:
        return index
    if alike := [other for other in names if find(name, [other]) is not None]:
        raise InputError(f'"{name}" could be {listed(alike, "or")} in {source}. Spell it as it is there.')
    if names and names[0] == unnamed(0):
        advice = "The columns have no header: name them in order with --columns."
    raise InputError(f'{source} has {listed(names)}, but no "{name}". {advice}')


def plant_places(wanted: Sequence[str], names: Sequence[str], flag: str) -> list[int]:
    """Where a plant's signals are among a rig's. A lone signal on both sides needs no matching name."""
    if len(wanted) == len(names) == 1:
        return [0]
    return [require(name, names, flag, "The plant needs a signal of that name.") for name in wanted]


def unnamed(index: int) -> str:
    return f"col{index + 1}"


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """A name that comes again gets a number, so that every column can be asked for."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        while seen[name]:
            seen[name] += 1
            name = f"{name}.{seen[name] - 1}"
        seen[name] += 1
        result.append(name)
    return tuple(result)


def listed(names: Sequence[str], last: str = "and") -> str:
    quoted = [f'"{name}"' for name in names[:_MOST_LISTED]]
    if len(names) > _MOST_LISTED:
        quoted.append(f"{len(names) - _MOST_LISTED} more")
    return f"{', '.join(quoted[:-1])} {last} {quoted[-1]}" if len(quoted) > 1 else "".join(quoted) or "nothing"


def counted(count: int, noun: str) -> str:
    """As in "1 gap" and "1,200 gaps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
