"""The blocks of a page that lie between `<!-- figures: NAME -->` and `<!-- end -->`.

A block's indented lines are its commands, and the rest is what they gave.
"""

import re

BLOCK = re.compile(r"^<!-- figures: ([\w-]+) -->\n(.*?)^<!-- end -->$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^    ((?:.*\\\n)*.*)$", re.MULTILINE)


def commands_by_section(page: str) -> dict[str, list[str]]:
    return {name: COMMAND.findall(body) for name, body in BLOCK.findall(page)}


def with_block(page: str, name: str, commands: list[str], results: str) -> str:
    parts = ["\n".join(f"    {command}" for command in commands), results]
    body = "".join(f"{part}\n\n" for part in parts if part)
    block = f"<!-- figures: {name} -->\n\n{body}<!-- end -->"
    return BLOCK.sub(lambda found: block if found[1] == name else found[0], page)
