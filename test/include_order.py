"""Checks that each folder of a source tree includes only the layers before it."""

import argparse
import re
import sys
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SUFFIXES = {".h", ".cpp", ".inc", ".def"}


def includes(root, source):
    """Yields the line and the path from `root` of each include that lies in `root`."""
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
        if match := INCLUDE.match(line):
            places = [(folder / match[1]).resolve() for folder in (source.parent, root)]
            header = next((place for place in places if place.is_file()), None)
            if header and header.is_relative_to(root):
                yield number, header.relative_to(root)


def violations(root, layers, private):
    ranks = {name: rank for rank, layer in enumerate(layers) for name in layer.split(",")}
    for name in ranks:
        if not (root / name).is_dir():
            yield f"{name}: this layer has no folder"
    for folder in private:
        if not (root / folder).is_dir():
            yield f"{folder}: this private folder does not exist"
    for source in sorted(path for path in root.rglob("*") if path.suffix in SUFFIXES):
        path = source.relative_to(root)
        own = path.parts[0]
        if own not in ranks:
            yield f"{path}: {own} is not in the list of layers"
            continue
        for number, header in includes(root, source):
            other = header.parts[0]
            if other == own:
                continue
            if other not in ranks or ranks[other] >= ranks[own]:
                yield f"{path}:{number}: includes {header}, but {other} does not come before {own}"
            elif any(header.is_relative_to(folder) for folder in private):
                yield f"{path}:{number}: includes {header}, which is private to {other}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder that includes are relative to")
    parser.add_argument(
        "layers", nargs="+", help="its folders, the lowest first; in a,b neither includes the other"
    )
    parser.add_argument(
        "--private", action="append", default=[], help="a folder that only its own layer includes"
    )
    args = parser.parse_args()
    found = list(violations(args.root.resolve(), args.layers, args.private))
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
