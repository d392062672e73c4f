"""`./dev bench`: measures Tutti against its speed targets. docs/bench.md describes it."""
