"""A surface as text: each owner, then its members, indented.

`B < A` says that B has all the members of A, so only those that it adds or changes are listed.
"""

import re


def to_text(surface):
    classes = sorted((owner for owner in surface if ":" in owner), key=lambda owner: len(surface[owner]))
    lines = []
    for owner, members in surface.items():
        smaller = classes[: classes.index(owner)] if owner in classes else []
        bases = [each for each in smaller if len(surface[each]) > 1 and surface[each].keys() <= members.keys()]
        base = max(bases, key=lambda each: len(surface[each].items() & members.items()), default=None)
        lines.append(f"{owner} < {base}" if base else owner)
        lines += [f"  {name}{shape}" for name, shape in members.items() if surface.get(base, {}).get(name) != shape]
    return "\n".join(lines) + "\n"


def from_text(text):
    listed, bases = {}, {}
    for line in text.splitlines():
        if member := re.fullmatch(r"  (.+?)(\(.*| read-only|)", line):
            listed[next(reversed(listed))][member[1]] = member[2]
        else:
            owner, _, base = line.partition(" < ")
            listed[owner], bases[owner] = {}, base

    def members_of(owner):
        return members_of(bases[owner]) | listed[owner] if owner else {}

    return {owner: members_of(owner) for owner in listed}
