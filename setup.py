"""Puts the start-up hook's .pth file in site-packages, which setup.cfg cannot express."""

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel leaves out build_lib, and takes only what lies in install_lib.
        installer = self.get_finalized_command("install")
        target = installer.install_lib if self.editable_mode else self.build_lib
        self.copy_file("nsynth_windowed.pth", target)


setup(cmdclass={"build_py": BuildWithHook})
