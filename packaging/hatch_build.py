"""Fills the wheel with an installed tree, which it builds unless `cargo xtask package` supplies one."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TreeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        tree = Path(os.environ.get("WEFT_WHEEL_TREE") or self.build(self.scratch.name))
        platform = os.environ.get("WEFT_WHEEL_PLATFORM") or sysconfig.get_platform().replace("-", "_")
        # Each by name, since the files of a folder would be subject to the rules for selecting source.
        files = {str(path): str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file()}
        build_data.update(tag=f"py3-none-{platform}", pure_python=False, shared_data=files)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

    def build(self, prefix: str) -> str:
        if not shutil.which("cargo"):
            raise SystemExit("Building Weft needs Rust 1.92 or later, and cargo is not on PATH. See https://rustup.rs")
        xtask = ["cargo", "run", "--locked", "--package", "xtask", "--"]
        subprocess.run([*xtask, "install", "--for-wheel", "--prefix", prefix], cwd=self.root, check=True)
        return prefix
