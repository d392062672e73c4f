"""Prints the backend's file for the installed PyTorch. Importing the package has shown that it loads."""

from ._native import module_path

print(module_path())
