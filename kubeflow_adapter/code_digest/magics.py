"""Turn the text of a notebook's cell into Python, line for line. Magics become calls of `get_ipython()`."""

import re
from collections.abc import Iterator, Sequence

_TIMED = ("time", "capture", "prun")  # What follows these is Python.
_CELL_MAGIC = re.compile(r"\s*%%(\S+)\s*(.*)")
_MAGIC = re.compile(r"(?P<target>[\w.,\s()\[\]'\"*]+?=\s*)??(?P<mark>!!?|%%?)(?!=)(?P<name>\w*)(?P<rest>.*)")
_HELP = re.compile(r"\?.*|[\w.*%\[\]()]+\?\??\s*")
_WITHOUT_MARK = re.compile(r"(pip|conda|ls|ll|cd|pwd|cat|mkdir|rm|cp|mv|env|matplotlib|load_ext)(\s+[^\s=(,]|\s*$)")
_MAIN = re.compile(r"""(?<=^if)[ (]*__name__ *== *(['"])__main__\1 *\)?(?= *:)""")
_TOKEN = re.compile(r"""\\.?|\"{3}|'{3}|["'#()\[\]{}]""")


def python_of(cell: str) -> list[str]:
    """Its lines. They may still have a syntax error."""
    lines = re.split(r"\r\n?|\n", cell)
    for number, line in enumerate(lines):
        if magic := _CELL_MAGIC.match(line):
            if magic[1] not in _TIMED:
                body = "\n".join(lines[number + 1 :])
                return [*lines[:number], f"get_ipython().run_cell_magic({magic[1]!r}, {magic[2]!r}, {body!r})"]
            lines[number] = ""
        elif line.strip() and not line.lstrip().startswith("#"):
            indent = line.removesuffix(line.lstrip())  # IPython forgives a cell that is indented as a whole.
            lines = [each.removeprefix(indent) for each in lines]
            if _WITHOUT_MARK.match(lines[number]) and not "".join(lines[number + 1 :]).strip():
                lines[number] = "%" + lines[number]
            break
    return list(_translated(lines))


def _translated(lines: Sequence[str]) -> Iterator[str]:
    position = 0
    while position < len(lines):
        text = lines[position].lstrip()
        if _MAGIC.fullmatch(text) or _HELP.fullmatch(text):
            end = next((n for n in range(position, len(lines)) if not lines[n].endswith("\\")), len(lines) - 1) + 1
            whole = " ".join(line.removesuffix("\\").strip() for line in lines[position:end])
            yield lines[position].removesuffix(text) + _call_for(whole)
            yield from [""] * (end - position - 1)
        elif text.startswith("from __future__ import"):  # Python allows it only at the top of a file.
            end = position + 1
            yield ""
        else:
            end = _end_of_statement(lines, position)
            yield _MAIN.sub(" True", lines[position])  # As it is in a kernel.
            yield from lines[position + 1 : end]
        position = end


def _call_for(text: str) -> str:
    if not (magic := _MAGIC.fullmatch(text)):
        return "pass"
    target, name, rest = magic["target"] or "", magic["name"], magic["rest"].strip()
    if magic["mark"][0] == "!":
        return f"{target}get_ipython().getoutput('')" if target else "pass"
    if name in _TIMED:
        return target + (_call_for(rest) if _MAGIC.fullmatch(rest) else rest or "pass")
    return f"{target}get_ipython().run_line_magic({name!r}, {rest!r})"


def _end_of_statement(lines: Sequence[str], start: int) -> int:
    """Within brackets or a string, a line that starts with % or ! is no magic."""
    depth, quote = 0, ""
    for position in range(start, len(lines)):
        token = ""
        for token in _TOKEN.findall(lines[position]):
            if quote:
                quote = "" if token.startswith(quote) else quote
            elif token == "#":
                break
            elif token[0] in "\"'":
                quote = token
            else:
                depth += (token in "([{") - (token in ")]}")
        if token != "\\" and len(quote) < 3:
            quote = ""
            if depth <= 0:
                return position + 1
    return len(lines)
