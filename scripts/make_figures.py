"""Measures the figures of docs/performance*.md with the commands that they print, and rewrites them."""

import argparse
import json
import re
import sys
import tempfile
import time
from pathlib import Path

from figures import Measured, headline, page
from figures.comparing import compare
from figures.measuring import CommandError, Workshop
from figures.sections import SECTIONS, results_text
from machine import ROOT

SCHEMA = 1
PAGES = [
    ROOT / f"docs/performance{topic}.md"
    for topic in ("", "-quantised", "-experts", "-attention", "-models", "-python")
]
PAGES += [ROOT / f"docs/{topic}.md" for topic in ("memory", "devices", "profiling")]


def read_raw(*paths: Path) -> dict[str, Measured]:
    """A later file's sections replace an earlier one's."""
    sections: dict[str, Measured] = {}
    for path in paths:
        try:
            raw = json.loads(path.read_text())
        except (OSError, ValueError) as error:
            sys.exit(f"error: cannot read {path}: {error}")
        if not isinstance(raw, dict) or raw.get("schema") != SCHEMA or "sections" not in raw:
            sys.exit(f"error: {path} does not hold raw results of schema {SCHEMA}")
        sections |= raw["sections"]
    return sections


def save(path: Path, content: str) -> None:
    draft = path.with_name(path.name + ".new")
    draft.write_text(content)
    draft.replace(path)


def chosen_commands(args: argparse.Namespace) -> dict[str, list[str]]:
    printed = page.commands_by_section("".join(path.read_text() for path in args.pages))
    if unknown := [name for name in args.only + args.skip if name not in printed]:
        sys.exit(f"error: there is no section {unknown[0]}; there are: {', '.join(printed)}")
    if unknown := [name for name in printed if name not in SECTIONS]:
        sys.exit(f"error: scripts/figures/sections.py has no entry for the section {unknown[0]}")
    seed = r"\g<0>" if args.seed is None else f"--seed {args.seed}"
    return {
        name: [re.sub(r"--seed \d+", seed, command) for command in printed[name]]
        for name in args.only or printed
        if name not in args.skip
    }


def measure(args: argparse.Namespace, scratch: Path) -> tuple[dict[str, Measured], bool]:
    """Returns what was measured, and whether all went well. Other sections stay in the file."""
    chosen = chosen_commands(args)
    earlier = read_raw(args.raw) if args.raw.exists() else {}
    args.raw.parent.mkdir(parents=True, exist_ok=True)
    workshop = Workshop(args.lathe.resolve(), scratch)
    for name in list(chosen):
        if reason := workshop.lacks(SECTIONS[name]):
            print(f"{name}: left as it is, because {reason}")
            del chosen[name]
    if not chosen:
        sys.exit("error: no section can be measured on this machine")

    began = time.monotonic()
    workshop.compile([(SECTIONS[name], commands) for name, commands in chosen.items()])
    print(f"compiled the kernels in {time.monotonic() - began:.0f} s", flush=True)
    measured: dict[str, Measured] = {}
    for name, commands in chosen.items():
        began = time.monotonic()
        try:
            measured[name] = workshop.measure(SECTIONS[name], commands)
        except CommandError as error:
            print(f"{name}: FAILED, and left as it is: {error}", flush=True)
            continue
        save(args.raw, json.dumps({"schema": SCHEMA, "sections": earlier | measured}))
        print(f"{name}: measured in {time.monotonic() - began:.0f} s", flush=True)
    print(f"{len(measured)} of {len(chosen)} sections are in {args.raw}")
    return measured, len(measured) == len(chosen)


def write_headline(readme: Path, sections: dict[str, Measured]) -> None:
    marked = page.commands_by_section(readme.read_text()) if readme.exists() else {}
    reports = {name: each["reports"] for name, each in sections.items()}
    for name in filter(marked.__contains__, headline.TABLES):
        try:
            table = headline.TABLES[name](reports)
        except KeyError as missing:
            print(f"{readme}: {name} is left as it is, because the results lack {missing}")
            continue
        save(readme, page.with_block(readme.read_text(), name, [], table))
        print(f"{readme}: wrote {name}")


def write_page(path: Path, sections: dict[str, Measured], show: bool) -> bool:
    content, whole = path.read_text(), True
    for name in page.commands_by_section(content):
        if name not in sections:
            continue
        try:
            results = results_text(name, sections[name])
        except (KeyError, TypeError, ValueError) as error:
            print(f"{name}: FAILED, and left as it is: its results do not fit its table: {error!r}")
            whole = False
            continue
        if show:
            print(f"## {name}\n\n{results}\n")
            continue
        content = page.with_block(content, name, sections[name]["commands"], results)
        for file, picture in sections[name]["files"].items():
            save(path.with_name(file), picture)
        print(f"{path}: wrote {name}")
    if not show:
        save(path, content)
    return whole


def write(pages: list[Path], sections: dict[str, Measured], show: bool = False) -> bool:
    written = [write_page(path, sections, show) for path in pages]
    if not show:
        write_headline(pages[0].parent.parent / "README.md", sections)
    return all(written)


def parse_arguments() -> argparse.Namespace:
    def names(listed: str) -> list[str]:
        return listed.split(",")

    measuring = argparse.ArgumentParser(add_help=False)
    add = measuring.add_argument
    add("--lathe", type=Path, default=ROOT / "build/lathe", help="the command, in its build folder")
    add("--raw", type=Path, default=ROOT / "build/figures.json", help="where the results are kept")
    add("--only", type=names, default=[], metavar="NAME,...", help="measure these, in this order")
    add("--skip", type=names, default=[], metavar="NAME,...", help="leave these out")
    add("--seed", type=int, help="draw other random shapes")

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, action="append", dest="pages", help="default: all")
    verb = parser.add_subparsers(dest="verb", required=True).add_parser
    verb("update", parents=[measuring], help="measure, then write")
    verb("measure", parents=[measuring], help="only measure, and keep the raw results")
    verb("write", help="rewrite the pages from raw results").add_argument(
        "raw", type=Path, nargs="+"
    )
    verb("show", help="print the tables of raw results").add_argument("raw", type=Path, nargs="+")
    comparing = verb("compare", help="fail if a section is over 2%% slower")
    comparing.add_argument("old", type=Path)
    comparing.add_argument("new", type=Path)
    args = parser.parse_args()
    args.pages = args.pages or PAGES
    return args


def main() -> bool:
    args = parse_arguments()
    if args.verb == "compare":
        return compare(read_raw(args.old), read_raw(args.new))
    if args.verb in ("write", "show"):
        return write(args.pages, read_raw(*args.raw), show=args.verb == "show")
    with tempfile.TemporaryDirectory(prefix="lathe-") as scratch:
        measured, whole = measure(args, Path(scratch))
    return (args.verb == "measure" or write(args.pages, measured)) and whole


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
