"""Usage: abi.py INCLUDE_FOLDER

Prints what programs built against the headers rely on: each function's signature, each struct's
layout and each enumerator's value. The C compiler supplies the numbers.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

COMPILER = [*shlex.split(os.environ.get("CC", "cc")), f"-I{sys.argv[1]}"]
INCLUDES = "".join(
    f"#include <lathe/{header.name}>\n" for header in sorted(Path(sys.argv[1]).glob("lathe/*.h"))
)


def output(command: list[str], given: str = "") -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def declarations() -> str:
    """The preprocessed text of Lathe's own headers, on one line."""
    pieces = re.split(r'(?m)^# \d+ "(.*)".*$', output([*COMPILER, "-E", "-xc", "-"], INCLUDES))
    # <stdbool.h> and <stddef.h> expand inside Lathe's headers, and count as theirs.
    texts = [
        text
        for path, text in zip(pieces[1::2], pieces[2::2], strict=True)
        if path.startswith(sys.argv[1])
    ]
    return " ".join("".join(texts).split()).replace("_Bool", "bool")


def functions(text: str) -> Iterator[str]:
    for result, name, parameters in re.findall(
        r'visibility\("default"\)\)\) ([^;(]*?)(lathe_\w+)\(([^;]*)\);', text
    ):
        types = [re.sub(r"(?<=[ *])\w+$", "", each.strip()) for each in parameters.split(",")]
        yield f"function {name}({', '.join(each.strip() for each in types)}) {result.strip()}"


def fields(body: str) -> list[str]:
    def flatten(nested: re.Match[str]) -> str:
        return "".join(f" {nested[2]}.{member};" for member in fields(nested[1]))

    body = re.sub(r"(?:struct|union) \{(.*?)\} (\w+);", flatten, body)
    return re.findall(r"([\w.]+)(?:\[[^]]*\])*(?:\)\([^)]*\))?[,;]", body)


def printers(text: str) -> Iterator[str]:
    for body, name in re.findall(r"typedef (?:struct|union) \w+ \{(.*?)\} (lathe_\w+);", text):
        yield f'printf("struct {name} size %zu\\n", sizeof({name}));'
        for field in fields(body):
            yield (
                f'printf("  {field} at %zu size %zu\\n", offsetof({name}, {field}), '
                f"sizeof((({name} *)0)->{field}));"
            )
    for body in re.findall(r"enum (?:\w+ )?\{(.*?)\}", text):
        for name in re.findall(r"(?:^|,) ?(LATHE_\w+)", body):
            yield f'printf("constant {name} %lld\\n", (long long){name});'


def main() -> None:
    text = declarations()
    source = f"{INCLUDES}#include <stdio.h>\nint main(void) {{ {' '.join(printers(text))} }}\n"
    with tempfile.TemporaryDirectory() as folder:
        output([*COMPILER, "-xc", "-", "-o", f"{folder}/layouts"], source)
        print(*sorted(functions(text)), output([f"{folder}/layouts"]), sep="\n", end="")


main()
