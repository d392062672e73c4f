"""Usage: read_trace.py FILE...

Says what Perfetto would find in these traces. Like that, it takes a JSON array that begins with an object and may be
cut off anywhere. It refuses any other fault, and a gap among a rank's calls.
"""

import collections
import json
import pathlib
import sys

for name in sys.argv[1:]:
    text = pathlib.Path(name).read_text()
    assert text.startswith('[{"'), text[:100]
    whole_lines, _, last_line = text.rpartition("\n")
    print("whole JSON" if last_line == "]" else "open array")
    completed = collections.Counter()
    slices = {}
    for event in json.loads(whole_lines + "]"):
        rank, arguments = event["pid"], event["args"]
        if event["ph"] == "X":
            completed[rank] += 1
            assert arguments["sequence"] == completed[rank], event
        elif event["ph"] == "b":
            slices[rank, event["id2"]["local"]] = [f"{event['name']} #{arguments['sequence']}", "has not ended"]
        elif event["ph"] == "e":
            slices[rank, event["id2"]["local"]][1] = arguments["outcome"]
        elif event["ph"] == "i":
            print(f"rank {rank} marks: {event['name']}")
    for rank, count in completed.items():
        print(f"rank {rank} completed {count} calls")
    for (rank, _), (call, outcome) in slices.items():
        print(f"rank {rank} {call}: {outcome}")
