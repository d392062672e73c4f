"""Prints the compiled part's file, which importing the package has made if it was missing."""

from ._build import module_path

print(module_path())
