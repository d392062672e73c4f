"""Compares what a command printed with what a page shows.

Each line of the page must occur in the output, as often as the page has it. Ranks print in any order, so the order is
free. So are spacing and line breaks, and the output may hold more. `...` stands for any text within a line. A host
called `nodeN` and a hexadecimal id stand for any other, and so does a number unless the block is marked `exact`.
"""

import re
from collections import Counter

NUMBER = r"\d+(?:[.,]\d+)*(?:e[-+]?\d+)?"
PARTS = re.compile(
    r"(?P<gap>\s*(?:\.\.\.|…)\s*)|(?P<space>\s+)|(?P<host>\bnode\d+\b)"
    rf"|(?P<id>\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{{6,}}\b)|(?P<number>{NUMBER})|[^\W\d]\w*|."
)
ANY = {"gap": r"\s*.*?\s*", "space": r"\s+", "host": r"[\w.-]+", "id": r"[0-9a-f]+", "number": NUMBER}


def pattern_of(line, exact):
    def part_pattern(part):
        if part.lastgroup is None or (exact and part.lastgroup == "number"):
            return re.escape(part[0])
        return ANY[part.lastgroup]

    whole_words = (r"(?<!\w)" if line[0].isalnum() else "", r"(?!\w|\.\d)" if line[-1].isalnum() else "")
    return "".join(map(part_pattern, PARTS.finditer(line))).join(whole_words)


def missing_lines(shown, printed, exact=False):
    seen, missing = Counter(), []
    for line in map(str.strip, shown.splitlines()):
        if line not in ("", "...", "…"):
            pattern = pattern_of(line, exact)
            seen[pattern] += 1
            if len(re.findall(pattern, printed)) < seen[pattern]:
                missing.append(line)
    return missing
