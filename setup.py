"""Build the small C library that measured scripts preload. The rest is in pyproject.toml."""

import os
import shutil
import sys

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SHORTCUT = Extension("feedbench.system.overlay.shortcut", ["feedbench/system/overlay/shortcut.c"])
# Training images often lack a compiler. The build then borrows Zig's, which comes as a wheel.
HAS_COMPILER = bool(shutil.which("cc")) and os.path.exists("/usr/include/stdio.h")


class BuildLibrary(build_ext):
    """It is no Python module, so it needs no headers of Python's and suits every version."""

    def get_ext_filename(self, fullname):
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, extension):
        target = self.get_ext_fullpath(extension.name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        compiler = ["cc"] if HAS_COMPILER else [sys.executable, "-m", "ziglang", "cc"]
        flags = ["-O2", "-shared", "-fPIC", "-fno-delete-null-pointer-checks"]
        self.spawn([*compiler, *flags, "-o", target, *extension.sources, "-ldl"])


if sys.platform == "linux":
    setup(
        ext_modules=[SHORTCUT],
        cmdclass={"build_ext": BuildLibrary},
        setup_requires=[] if HAS_COMPILER else ["ziglang"],
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )
else:
    setup()
