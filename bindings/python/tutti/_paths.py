"""Where the package keeps Tutti's own installation."""

from pathlib import Path

# Not resolved: in a build tree the package's files are links to their sources.
PREFIX = Path(__file__).absolute().parent
PROGRAM = PREFIX / "bin" / "tutti"
