"""The options that all compiled code shares."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding

#: The releases of Numba whose internals ``kernel_cache`` was tested with. Any other compiles and
#: caches in the ordinary way, which gives the same results and takes longer the first time.
TESTED = {(0, 68)}
IS_TESTED = tuple(map(int, numba.__version__.split(".")[:2])) in TESTED
SETTINGS: Any = numba.config  # they are made as it is imported, so mypy sees none

Function = TypeVar("Function", bound=Callable[..., Any])


def _instruction_sets() -> dict[str, bool]:
    """What Numba compiles for: this processor, unless its own variables name another."""
    named = SETTINGS.CPU_FEATURES
    if named is None:
        return binding.get_host_cpu_features()
    return {feature[1:]: feature.startswith("+") for feature in named.split(",")}


PROCESSOR = _instruction_sets()
IS_WIDE = bool(PROCESSOR.get("avx512f"))  # 32 vector registers, against AVX2's 16
IS_ZEN_4 = IS_WIDE and binding.get_host_cpu_name() == "znver4"

# Reassociation lets sums vectorise; infinities and NaN keep their meaning.
_ARITHMETIC: Any = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# Inlining makes each kernel self-contained. Without it, which compiled copy of a helper is called,
# and so the last bit of a result, depends on whether the kernel came from the cache.
INLINED: Any = _ARITHMETIC | {"forceinline": True, "no_cpython_wrapper": True}
if IS_TESTED:
    from dxm._solvers.kernel_cache import HelperCompiler, keep_on_disk

    INLINED["pipeline_class"] = HelperCompiler
BARE: Any = INLINED | {"_nrt": False}


def kernel(function: Function, **options: Any) -> Function:
    """An entry from Python: cached on disk, and free of the GIL so that a worker stays alive."""
    compiled = numba.njit(nogil=True, cache=not IS_TESTED, **_ARITHMETIC, **options)(function)
    if IS_TESTED and not SETTINGS.DISABLE_JIT:
        keep_on_disk(compiled)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A helper that only compiled code may call."""
    return cast(Function, numba.njit(**INLINED)(function))


def bare_kernel(function: Function) -> Function:
    """A kernel that makes no arrays. It counts no references, so its views cost nothing."""
    return kernel(function, _nrt=False)


def bare(function: Function) -> Function:
    """A helper that neither makes nor returns arrays."""
    return cast(Function, numba.njit(**BARE)(function))


@inlined
def span(start: int, stop: int) -> range:
    """``range`` with unsigned indices, which need no wrap-around test and so vectorise."""
    return range(numba.uint64(start), numba.uint64(stop))
