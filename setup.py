"""Build the optional C++ extension. Everything else about the package is in pyproject.toml."""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

SOURCES = Path("native")
KERNELS = (SOURCES / "kernels.cpp").as_posix()
# `CXXFLAGS` can add `-Werror`, `-O0` for a quick build, or a sanitizer, which checks every access only at `-O0`.
IS_UNOPTIMISED = any(flag in os.environ.get("CXXFLAGS", "") for flag in ("-O0", "-fsanitize"))
# The formulas count on exact IEEE arithmetic.
FLAGS = [
    "-std=c++20",
    *(["-O0", "-g1"] if IS_UNOPTIMISED else ["-g0"]),
    "-Wall",
    "-Wextra",
    "-fvisibility=hidden",
    "-fno-fast-math",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
]
# The module asks the CPU which of these it may run.
INSTRUCTION_SETS = {"baseline": []}
IS_X86_64 = sysconfig.get_platform().endswith("x86_64")
if IS_X86_64:
    INSTRUCTION_SETS |= {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mavx512dq", "-mfma"]}


class BuildKernels(build_ext):
    """Compiles the kernels once for each instruction set, and all the files at the same time."""

    def build_extension(self, extension):
        if self.compiler.compiler_type != "unix":
            raise CompileError("the native kernels need gcc or clang")
        jobs = [
            (KERNELS, name, ["-O2", f"-DKERNELS=kernels_{name}", *flags])
            for name, flags in INSTRUCTION_SETS.items()
        ]
        jobs += [(source, "common", ["-O3"]) for source in extension.sources if source != KERNELS]

        def compiled(job):
            source, folder, flags = job
            return self.compiler.compile(
                [source],
                output_dir=os.path.join(self.build_temp, folder),
                macros=extension.define_macros,
                include_dirs=extension.include_dirs,
                extra_postargs=flags + FLAGS,
            )[0]

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            objects = list(pool.map(compiled, jobs))
        # Of two copies of a library's inline function, the linker keeps the first: one that any CPU can run.
        objects = objects[len(INSTRUCTION_SETS) :] + objects[: len(INSTRUCTION_SETS)]
        self.compiler.link_shared_object(
            objects, self.get_ext_fullpath(extension.name), extra_postargs=["-pthread"], target_lang="c++"
        )


# A Python without the GIL has no stable ABI, and runs the torch formulas.
HAS_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")
NATIVE = Extension(
    "tensordist._kernels._native",
    sources=sorted(path.as_posix() for path in SOURCES.rglob("*.cpp")),
    include_dirs=[SOURCES.as_posix()],
    define_macros=[("Py_LIMITED_API", "0x030A0000"), *[("TENSORDIST_X86_64", None)] * IS_X86_64],
    py_limited_api=True,
    optional=True,  # With no compiler the install goes on without it.
)

setup(
    ext_modules=[NATIVE] if HAS_STABLE_ABI else [],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if HAS_STABLE_ABI else {},
)
