"""Generates stipend.gen from proto/ whenever the package is built, so that it is never stale."""

import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Generate(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        services = Path(self.root, "..", "services.txt").read_text().split()
        subprocess.run(["buf", "generate", *(f"--type={name}" for name in services)], cwd=self.root, check=True)
