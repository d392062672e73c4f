"""Compares what a command printed with what a page shows.

Each line of the page must occur in the output, as often as the page has it. Ranks print in any order, so the order is
free. So are spacing and line breaks, and the output may hold more. `...` stands for any text within a line. A
hexadecimal id stands for any other, and so does a number unless the block is marked `exact`. Numbers that name or count
ranks or hosts, as in `rank 2` and `3 hosts`, must always be equal. Without pretend hosts, `nodeN` stands for any host.
"""

import re
from collections import Counter

NUMBER = r"\d+(?:[.,]\d+)*(?:e[-+]?\d+)?"
PARTS = re.compile(
    r"(?P<gap>\s*(?:\.\.\.|…)\s*)|(?P<space>\s+)|(?P<host>\bnode\d+\b)"
    r"|(?P<ranks>(?:(?<=\brank )|(?<=\branks ))\d+(?:[-,]\d+)*|\d+(?= (?:rank|host)s?\b))"
    rf"|(?P<id>\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{{6,}}\b)|(?P<number>{NUMBER})|[^\W\d]\w*|."
)
ANY = {"gap": r"\s*.*?\s*", "space": r"\s+", "host": r"[\w.-]+", "id": r"[0-9a-f]+", "number": NUMBER}


def pattern_of(line, free_kinds):
    def part_pattern(part):
        return ANY[part.lastgroup] if part.lastgroup in free_kinds else re.escape(part[0])

    whole_words = (r"(?<!\w)" if line[0].isalnum() else "", r"(?!\w|\.\d)" if line[-1].isalnum() else "")
    return "".join(map(part_pattern, PARTS.finditer(line))).join(whole_words)


def missing_lines(shown, printed, exact=False, has_pretend_hosts=True):
    free_kinds = {"gap", "space", "id"} | (set() if exact else {"number"}) | (set() if has_pretend_hosts else {"host"})
    seen, missing = Counter(), []
    for line in map(str.strip, shown.splitlines()):
        if line not in ("", "...", "…"):
            pattern = pattern_of(line, free_kinds)
            seen[pattern] += 1
            if len(re.findall(pattern, printed)) < seen[pattern]:
                missing.append(line)
    return missing
