"""Ship the configs and tools inside the wheel, where OpenMMLab packages keep theirs."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            shipped = Path(self.build_lib, "mmsafas", ".mim")
            shutil.rmtree(shipped, ignore_errors=True)
            shutil.copytree("configs", shipped / "configs")
            shutil.copytree("tools", shipped / "tools")  # for `mim train mmsafas`
            shutil.copy("model-index.yml", shipped)


setup(cmdclass={"build_py": BuildWithConfigs})
