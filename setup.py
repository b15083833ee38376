"""Compiles the hot modules with mypyc. Everything else about the package is in pyproject.toml."""

import os
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mypyc.build import mypycify
from setuptools import setup
from setuptools.command.build_ext import build_ext

CORES = len(os.sched_getaffinity(0))
# A module's top level runs once, but is so long that optimising it takes a third of the build.
RUNS_ONCE = re.compile(r"^(?=char CPyDef_\w*__top_level__\(void\) \{|int CPyExec_\w+\(.*\)$)", re.M)
UNOPTIMISED = '__attribute__((cold, noinline, optimize("O0")))\n'
# The modules that every command passes through share a file, so that they can inline each other.
SPINE = re.compile(
    r"___(slots|router|strings|table|wire___\w+|engine___(client|dispatch|engine|outbox|interfaces|stats)"
    r"|store___(database|effects|key_hash|keyspace|accounting|prefetch|lazy_free|slot|usage|value))\.c"
)
# Every file gets its own copy of these parts of mypyc's runtime, for the same reason.
SMALL_RUNTIME = ("list_ops.c", "byteswriter_extra_ops.c")
INLINED = re.compile(r"^(?=(PyObject \*CPyList_GetItem(Int64|Short)|char CPyBytesWriter_Wr))", re.M)


class BuildOnEveryCore(build_ext):
    """setuptools compiles an extension's files one by one, and one extension holds all the code."""

    def build_extension(self, extension):
        if len(extension.sources) > 1:
            with ThreadPoolExecutor(CORES) as pool:
                groups = join_modules(extension.sources, 2 * CORES)
                objects = pool.map(lambda source: self.compile_one(extension, source), groups)
            extension.sources, extension.extra_objects = [], list(objects)
            extension.extra_link_args = ["-Wl,-z,muldefs", "-Wl,-Bsymbolic"]
        super().build_extension(extension)

    def compile_one(self, extension, source):
        flags = [
            *extension.extra_compile_args,
            "-fno-semantic-interposition",
            "-fno-plt",
            "-fvisibility=hidden",
            "-w",
        ]
        return self.compiler.compile(
            [source], self.build_temp, include_dirs=extension.include_dirs, extra_postargs=flags
        )[0]


def join_modules(sources, count):
    """Each module's C file includes the same large headers, so a few long files are quicker."""
    modules = [Path(source) for source in sources if Path(source).name.startswith("__native")]
    joined = [modules[0].with_name(f"joined_{number}.c") for number in range(count)]
    spine = [module for module in modules if SPINE.search(module.name)]
    others = [module for module in modules if module not in spine]
    groups = [spine, *(others[number :: count - 1] for number in range(count - 1))]
    runtime = "".join(modules[0].with_name(name).read_text() for name in SMALL_RUNTIME)
    for path, group in zip(joined, groups, strict=True):
        code = RUNS_ONCE.sub(UNOPTIMISED, "\n".join(module.read_text() for module in group))
        path.write_text(code + INLINED.sub("inline ", runtime))
    return [*map(str, joined), *(source for source in sources if Path(source) not in modules)]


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
