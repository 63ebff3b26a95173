"""What a program written for one surface would miss in another."""

from typing import NamedTuple


class Parameter(NamedTuple):
    name: str
    position: int | None
    by_keyword: bool
    has_default: bool


def losses(released, current):
    found = []
    for owner, members in released.items():
        if owner not in current:
            found.append(f"{owner} is gone")
            continue
        for name, shape in members.items():
            changes = _changes(shape, current[owner][name]) if name in current[owner] else ["is gone"]
            found += [f"{owner}: {name} {change}" for change in changes]
    return found


def _changes(old, new):
    if not old.startswith("("):
        if new == " read-only" != old:
            yield "can no longer be assigned"
        elif old == " read-only" and new.startswith("("):
            yield "is no longer an attribute"
    elif not new.startswith("("):
        yield "no longer takes its parameters"
    else:
        if old.endswith(" async") != new.endswith(" async"):
            yield "has changed between sync and async"
        yield from _parameter_changes(old, new)


def _parameter_changes(old_shape, new_shape):
    (old, old_stars), (new, new_stars) = _parse(old_shape), _parse(new_shape)
    yield from (f"no longer takes {stars}" for stars in sorted(old_stars - new_stars))
    by_name = {each.name: each for each in new if each.by_keyword}
    by_position = {each.position: each for each in new}
    matched = set()
    for was in old:
        now = by_name.get(was.name) if was.by_keyword else by_position.get(was.position)
        matched.add(now)
        if now is None:
            yield f"no longer takes {was.name}"
        elif was.position is not None and was.position != now.position:
            yield f"has moved {was.name}"
        elif was.has_default and not now.has_default:
            yield f"now requires {was.name}"
    yield from (f"now requires {each.name}" for each in new if each not in matched and not each.has_default)


def _parse(shape):
    """The named parameters, and which of *args and **kwargs it has."""
    parts = [part for part in shape[1 : shape.rindex(")")].split(", ") if part]
    parameters, stars, by_position = [], set(), True
    for index, part in enumerate(parts):
        if part.startswith("*"):
            by_position = False
            if part != "*":
                stars.add("**kwargs" if part.startswith("**") else "*args")
        elif part != "/":
            position = len(parameters) if by_position else None
            parameters.append(Parameter(part.rstrip("="), position, "/" not in parts[index:], part.endswith("=")))
    return parameters, stars
