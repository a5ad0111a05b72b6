"""Runs the code blocks of a page."""

import os
import subprocess
import sys

from tests.docs.pages import ROOT, blocks


def run_shell(script):
    """What the script prints. `gpu-kmeans` is this checkout's, whatever is installed."""
    program = 'gpu-kmeans() { "$PYTHON" -m gpu_kmeans "$@"; }\n'
    variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(["bash", "-ec", program + script], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout


def run_page(page, **given):
    """The page's variables, with what its commands printed as `printed`."""
    variables = given | {"printed": ""}
    for language, code in blocks(page):
        if language == "sh":
            variables["printed"] += run_shell(code)
        else:
            assert language == "python"
            exec(compile(code, page, "exec"), variables)
    return variables
