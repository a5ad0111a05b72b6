#!/bin/sh
# Run a command with a writable home, for the kernel caches, Matplotlib and Jupyter.
# Under an unknown user id the home is /, and with --read-only even a real one cannot be written.
if [ ! -w "${HOME:-}" ] && scratch=$(mktemp --directory 2>/dev/null); then
    export HOME="$scratch"
fi
# Python looks here for a user name before it fails on an id that /etc/passwd lacks.
export USER="${USER:-kmeans}"
exec "$@"
