#!/usr/bin/env -S python3 -B
"""Fails if a link in the manual or a page's path in the source leads nowhere, or if the README leaves a page out."""

import os
import re
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

FENCED = re.compile(r"^ *(`{3,}|~{3,}).*?^ *\1 *$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"""\]\(([^)\s]+)[^)]*\)|^\[[^]]+\]: +(\S+)|\b(?:src|href)="([^"]+)["]""", re.MULTILINE)
PAGE_PATH = re.compile(rb"\bdocs/[\w/-]+\.md\b")


def prose_of(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """As GitHub makes them."""
    seen = Counter()
    for heading in re.findall(r"^#+ +(.*?) *$", prose_of(page), re.MULTILINE):
        name = re.sub(r"\]\([^)]*\)|[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def links_of(page):
    """Yields each relative link with its file and its anchor."""
    for match in LINK.finditer(re.sub(r"`[^`\n]*`", "", prose_of(page))):
        link = match[match.lastindex]
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def sources_of(root):
    for folder, folders, files in os.walk(root):
        is_output = "CMakeCache.txt" in files or "pyvenv.cfg" in files
        folders[:] = [] if is_output else [name for name in folders if name not in (".git", "build", "__pycache__")]
        yield from (Path(folder, name) for name in files if not is_output and Path(folder, name).is_file())


def find_faults(root):
    readme, pages = root / "README.md", sorted(root.glob("docs/**/*.md"))
    for page in [readme, root / "CHANGELOG.md", *pages]:
        for link, file, anchor in links_of(page):
            if not file.exists():
                yield f"{page.relative_to(root)}: {link} leads to no file."
            elif anchor and file.suffix == ".md" and anchor not in anchors_of(file):
                yield f"{page.relative_to(root)}: {link} leads to no heading."
    linked = {file for _, file, _ in links_of(readme)}
    yield from (f"README.md does not link {page.relative_to(root)}." for page in pages if page not in linked)
    for source in sorted(set(sources_of(root)) - {readme, root / "CHANGELOG.md", *pages}):
        for path in sorted(set(PAGE_PATH.findall(source.read_bytes()))):
            if not (root / path.decode()).exists():
                yield f"{source.relative_to(root)}: there is no {path.decode()}."


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(Path(__file__).resolve().parents[2])) or 0)
