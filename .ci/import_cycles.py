#!/usr/bin/env python3
"""Fails if sibling modules of a crate import each other, directly or in a longer round. Tests are left out.

It goes by `use` lines and by paths that start with `crate` or `super`, and follows re-exports.
"""

import re
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]

NOT_CODE = re.compile(r"""//.*|r(#*)"[\s\S]*?"\1|'\\?.'|"(?:\\[\s\S]|[^"\\])*\"""")
TEST_ITEM = re.compile(r"^#\[cfg\(test\)\]\n(?:.*;$|[\s\S]*?^\}[;]?$)", re.MULTILINE)
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


def imports(code: str) -> dict[str, Name]:
    """The names that `use` lines bring in, each with its path.

    >>> imports("pub use self::{a::{self, B as C}, d::E};")
    {'a': ('self', 'a'), 'C': ('self', 'a', 'B'), 'E': ('self', 'd', 'E')}
    """
    found = {}
    for tree in re.findall(r"\buse ([^;]+);", code):
        while "{" in tree:
            tree = INNERMOST_GROUP.sub(
                lambda group: ",".join(group[1] + leaf.strip() for leaf in group[2].split(",") if leaf.strip()), tree
            )
        for leaf in tree.split(","):
            path, _, alias = leaf.strip().partition(" as ")
            name = tuple(path.removesuffix("::self").split("::"))
            found[alias if alias not in ("", "_") else name[-1]] = name
    return found


def read_modules(file: Path, name: Name = ()) -> dict[Name, str]:
    """The code of a module and of all below it."""
    code = TEST_ITEM.sub("", NOT_CODE.sub("", file.read_text(encoding="utf-8")))
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    modules = {name: code}
    for child in re.findall(r"^(?:pub\S* )?mod (\w+);", code, re.MULTILINE):
        flat = folder / f"{child}.rs"
        modules |= read_modules(flat if flat.exists() else folder / child / "mod.rs", (*name, child))
    return modules


def find_cycle(modules: dict[Name, str]) -> list[str]:
    """One cycle, or an empty list.

    >>> crate = {(): "pub use b::B;", ("a",): "use crate::B;", ("b",): "", ("b", "c"): "fn f() { crate::a::g() }"}
    >>> sorted(set(find_cycle(crate)))
    ['a', 'b']
    >>> find_cycle(crate | {("a",): ""})
    []
    """
    imported = {name: imports(code) for name, code in modules.items()}

    def home(at: Name, path: Name) -> Name:
        for index, step in enumerate(path):
            if step in ("crate", "super", "self"):
                at = {"crate": (), "super": at[:-1], "self": at}[step]
            elif (*at, step) in modules:
                at = (*at, step)
            elif index > 0 and step in imported[at]:
                return home(at, imported[at][step] + path[index + 1 :])
            else:
                break
        return at

    needs: dict[str, set[str]] = defaultdict(set)
    for name, code in modules.items():
        spelt_out = [tuple(path.split("::")) for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", code)]
        for target in (home(name, path) for path in [*imported[name].values(), *spelt_out]):
            apart = [depth for depth, (own, other) in enumerate(zip(name, target), 1) if own != other]
            if apart:
                needs["::".join(name[: apart[0]])].add("::".join(target[: apart[0]]))
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def main() -> int:
    roots = subprocess.check_output(["git", "ls-files", "*/src/lib.rs", "cli/main.rs"], text=True).split()
    cycles = {root: cycle for root in roots if (cycle := find_cycle(read_modules(Path(root))))}
    for root, cycle in cycles.items():
        print(f"{root}: {' imports '.join(cycle)}")
    print(f"{len(cycles)} of {len(roots)} crates have an import cycle.")
    return 1 if cycles or not roots else 0


if __name__ == "__main__":
    sys.exit(main())
