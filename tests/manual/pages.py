"""Reads the manual's Markdown."""

import re
from dataclasses import dataclass

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass
class Example:
    """A block of commands, and what the page says that they print."""

    line: int
    commands: str
    promise: str | None = None


def examples_in(page):
    """A `text` block is the output of the block before it. Every other block is commands, so none is passed over."""
    examples = []
    for block in FENCE.finditer(page):
        language, content = block.groups()
        line = page.count("\n", 0, block.start()) + 1
        if language == "text":
            assert examples and examples[-1].promise is None, f"the output at line {line} follows no commands"
            examples[-1].promise = content
        else:
            examples.append(Example(line, content))
    return examples


def keeps_promise(printed, promise, values):
    """In a promise, `...` is any text, and `<a name>` is a word that stays the same. `values` has the words so far."""
    pattern, groups = "", {}
    for part in re.split(r"(\.\.\.|<[a-z ]+>)", promise.strip()):
        if part == "...":
            pattern += ".*"
        elif not re.fullmatch(r"<[a-z ]+>", part):
            pattern += re.escape(part)
        elif part in values:
            pattern += re.escape(values[part])
        elif part in groups:
            pattern += f"(?P={groups[part]})"
        else:
            groups[part] = f"value{len(groups)}"
            pattern += rf"(?P<{groups[part]}>[\w-]+)"
    match = re.fullmatch(pattern, printed.strip(), re.DOTALL)
    if match:
        values.update({name: match[group] for name, group in groups.items()})
    return bool(match)


def links_in(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page))
    return re.findall(r"\]\(([^)\s]+)[^)]*\)", prose) + re.findall(r"^\[[^\]]+\]: +(\S+)", prose, re.MULTILINE)


def anchors_in(page):
    """As GitHub makes them from the headings. It numbers those that repeat."""
    anchors = set()
    for heading in re.findall(r"^#+ +(.+)", FENCE.sub("", page), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = first = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{first}-{repeats}"
        anchors.add(anchor)
    return anchors
