"""The blocks of a page that lie between `<!-- figures: NAME -->` and `<!-- end -->`.

A block's indented lines are its commands, and the rest is what they gave.
"""

import re

BLOCK = re.compile(r"^<!-- figures: ([\w-]+) -->\n(.*?)^<!-- end -->$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^    ((?:.*\\\n)*.*)$", re.MULTILINE)
LOOP = re.compile(r"for (\w+) in (.*?); do (.*); done", re.DOTALL)


def commands_by_section(page: str) -> dict[str, list[str]]:
    return {name: COMMAND.findall(body) for name, body in BLOCK.findall(page)}


def unrolled(commands: list[str]) -> list[str]:
    """With a command of its own for each round of a `for` loop."""
    each = []
    for command in commands:
        if loop := LOOP.fullmatch(re.sub(r"\\\n *", "", command)):
            each += [loop[3].replace(f"${loop[1]}", word) for word in loop[2].split()]
        else:
            each.append(command)
    return each


def with_block(page: str, name: str, commands: list[str], results: str) -> str:
    parts = ["\n".join(f"    {command}" for command in commands), results]
    body = "".join(f"{part}\n\n" for part in parts if part)
    block = f"<!-- figures: {name} -->\n\n{body}<!-- end -->"
    return BLOCK.sub(lambda found: block if found[1] == name else found[0], page)
