"""Compiling a helper only as far as its callers need.

Numba optimises every function and makes machine code of it, with all that it calls. For helpers
that nest five deep, that is the same work six times over, of which only the kernel's is ever run.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _ForLinking(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """The kernel is optimised once its helpers are inlined."""

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a whole copy for the callers
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM makes no machine code of these
        super()._finalize_specific()


class HelperCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _ForLinking(target.codegen(), "helper"), *rest)
