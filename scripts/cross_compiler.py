"""Have an x86 machine's Numba compile dxm's kernels for Arm.

Under QEMU, compiling takes many times as long. So there, this is a plugin of pytest that asks
a process of the host for each kernel. That process makes the same code, with the same versions of
Numba and LLVM, and leaves it in the kernels' cache. It never runs the code.
"""

import os
import pickle
import subprocess
import sys
from functools import cache
from importlib import import_module
from typing import Any

from llvmlite import binding

ARM_LINUX = "aarch64-unknown-linux-gnu"


def aim_at(triple: str) -> None:
    """Call this before Numba is imported. NUMBA_CPU_NAME must name such a processor."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.get_process_triple = lambda: triple
    binding.Target.from_default_triple = lambda: binding.Target.from_triple(triple)
    os.environ["NUMBA_USE_LLVMLITE_MEMORY_MANAGER"] = "1"  # as Numba chooses on Arm


@cache
def _host() -> "subprocess.Popen[bytes]":
    """QEMU runs only the program that it was started with, so this one is the host's own."""
    command = [os.environ["DXM_HOST_PYTHON"], __file__, binding.get_process_triple()]
    environment = os.environ | {"PYTHONPATH": os.environ["DXM_HOST_PATH"]}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def pytest_configure() -> None:
    from dxm._solvers.kernel_cache import KernelCache

    take_turn = KernelCache.turn

    def turn(kernels: Any, signature: Any) -> Any:
        function, host = kernels._function, _host()
        if function.__qualname__.isidentifier():  # the host can't import a closure
            pickle.dump((function.__module__, function.__name__, signature), host.stdin)
            host.stdin.flush()
            assert host.stdout.readline(), f"the host failed to compile {function.__name__}"
        return take_turn(kernels, signature)

    KernelCache.turn = turn
    _host()  # before a test captures its messages


def main() -> None:
    aim_at(sys.argv[1])
    while sys.stdin.buffer.peek(1):
        module, name, signature = pickle.load(sys.stdin.buffer)
        getattr(import_module(module), name).compile(signature)
        print(flush=True)


if __name__ == "__main__":
    main()
