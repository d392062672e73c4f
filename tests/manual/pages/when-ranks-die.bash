# shellcheck shell=bash
compgen -G "$BUILD/python/tutti/_core*.so" >/dev/null || skip "This build has no Python package."
