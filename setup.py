"""Compiles the hot modules with mypyc. Everything else about the package is in pyproject.toml."""

import os
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mypyc.build import mypycify
from setuptools import setup
from setuptools.command.build_ext import build_ext

if sys.platform != "linux":
    sys.exit("Slotwise runs only on Linux. On other systems, use its container image.")

CORES = len(os.sched_getaffinity(0))
# Nothing replaces the library's own functions at load time, so calls to them can be direct.
C_FLAGS = ["-fno-semantic-interposition", "-fno-plt", "-fvisibility=hidden", "-w"]


class BuildOnEveryCore(build_ext):
    """setuptools compiles an extension's files one by one, and one extension holds all the code."""

    def build_extension(self, extension):
        if len(extension.sources) > 1:
            with ThreadPoolExecutor(CORES) as pool:
                objects = pool.map(
                    lambda path: self.compile_one(extension, path), extension.sources
                )
            extension.sources, extension.extra_objects = [], list(objects)
        super().build_extension(extension)

    def compile_one(self, extension, source):
        return self.compiler.compile(
            [source],
            self.build_temp,
            # mypyc writes a dotted group's headers to its package's folder, but not its C files.
            include_dirs=[*extension.include_dirs, "build/slotwise"],
            extra_postargs=[*extension.extra_compile_args, *C_FLAGS],
        )[0]


patterns = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["slotwise"]["compiled"]
hot = sorted(
    str(path)
    for pattern in patterns
    for path in Path("slotwise").glob(pattern)
    if path.stem != "__init__"
)
setup(
    ext_modules=mypycify(
        ["--config-file=", "--strict", "--ignore-missing-imports", "--follow-imports=silent", *hot],
        opt_level=os.environ.get("SLOTWISE_OPT", "2"),
        debug_level="0",
        group_name="slotwise.compiled",
        multi_file=True,
    ),
    cmdclass={"build_ext": BuildOnEveryCore},
    options={"build_ext": {"parallel": CORES}},
)
