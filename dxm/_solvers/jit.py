"""The options that all compiled code shares."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding

from dxm._solvers.inlining import HelperCompiler
from dxm._solvers.kernel_cache import SETTINGS, keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])


def _instruction_sets() -> dict[str, bool]:
    """What Numba compiles for: this processor, unless its own variables name another."""
    named = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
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
INLINED: Any = _ARITHMETIC | {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "pipeline_class": HelperCompiler,
}


def kernel(function: Function) -> Function:
    """An entry from Python: cached on disk, and free of the GIL so that a worker stays alive."""
    compiled = numba.njit(nogil=True, **_ARITHMETIC)(function)
    if not SETTINGS.DISABLE_JIT:
        keep_on_disk(compiled)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A helper that only compiled code may call."""
    return cast(Function, numba.njit(**INLINED)(function))


@inlined
def span(start: int, stop: int) -> range:
    """``range`` with unsigned indices, which need no wrap-around test and so vectorise."""
    return range(numba.uint64(start), numba.uint64(stop))
