"""Print pip constraints that hold each library at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
groups = [project["dependencies"], *project["optional-dependencies"].values()]
requirements = "\n".join(line for group in groups for line in group)
lowest = dict(re.findall(r"^([\w-]+)>=([\d.]+)", requirements, re.MULTILINE))
# The dev extra's own pins stand.
lowest |= dict(re.findall(r"^([\w-]+)==([\d.]+)", requirements, re.MULTILINE))
for name, version in sorted(lowest.items()):
    print(f"{name}=={version}")
