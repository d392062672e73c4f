"""`./dev bench`: measures Tutti against its speed targets. docs/reference/bench.md describes it."""
