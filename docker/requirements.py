"""Print the dependencies and the named extras of the pyproject.toml beside this file, as a requirements file."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).with_name("pyproject.toml").read_text())["project"]
requirements, extras = project["dependencies"], project["optional-dependencies"]
for name in sys.argv[1:]:
    if name not in extras:
        sys.exit(f"There is no extra {name!r}: the build argument CUDA must be 12 or 13.")
    requirements += extras[name]
print("\n".join(requirements))
