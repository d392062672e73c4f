# shellcheck shell=bash
compgen -G "$BUILD/python/tutti/torch/backend-*.so" >/dev/null || skip "This build has no backend for PyTorch."
