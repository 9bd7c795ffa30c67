"""Steps of a sort that work on many keys at once, in LLVM's portable vector instructions.

They take arrays of 32-bit or 64-bit integers, and check no bounds.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dxm._solvers.simd.registers import call, operation, suffix

VECTOR_BYTES, LANES = 64, 8
#: The keys that a network sorts: sixteen registers of sixteen.
REGISTERS, REGISTER_LANES = 16, 16
NETWORK_KEYS = REGISTERS * REGISTER_LANES

_BITS = np.arange(1 << LANES)[:, None] >> np.arange(LANES) & 1
#: For each choice of lanes, an order that puts the chosen ones first.
ORDERS = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.int32)


class _Vectors:
    """The few instructions that are needed, under shorter names."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        self.key = ir.IntType(signature.args[0].dtype.bitwidth)

    def load(self, array: Any, start: Any, kind: Any) -> Any:
        return self.builder.load(self._address(array, start, kind), align=1)

    def store(self, vector: Any, array: Any, start: Any) -> None:
        self.builder.store(vector, self._address(array, start, vector.type), align=1)

    def _address(self, array: Any, start: Any, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(array, [start]), kind.as_pointer())

    def pick(self, one: Any, other: Any, lanes: list[int]) -> Any:
        """The lanes of ``other`` are numbered after those of ``one``."""
        return self.builder.shuffle_vector(one, other, _constant(32, lanes))

    def repeated(self, value: Any, kind: Any) -> Any:
        value = self.builder.trunc(value, kind.element)
        first = self.builder.insert_element(kind(None), value, _I64(0))
        return self.pick(first, first, [0] * kind.count)

    def bits(self, is_chosen: Any) -> Any:
        packed = self.builder.bitcast(is_chosen, ir.IntType(is_chosen.type.count))
        return self.builder.zext(packed, _I64)

    def count(self, is_chosen: Any) -> Any:
        return self.builder.ctpop(self.bits(is_chosen))

    def chosen_first(self, vector: Any, is_chosen: Any) -> Any:
        """The other lanes are arbitrary. Only AVX-512 has one instruction for this."""
        name = f"experimental.vector.compress.{suffix(vector.type)}"
        return call(self.builder, name, vector.type, vector, is_chosen, vector)

    def store_first(self, vector: Any, count: Any, array: Any, start: Any) -> None:
        kind = vector.type
        bits = self.builder.not_(self.builder.shl(_I64(-1), count))
        bits = self.builder.trunc(bits, ir.IntType(kind.count))
        mask = self.builder.bitcast(bits, ir.VectorType(ir.IntType(1), kind.count))
        address, alignment = self._address(array, start, kind), ir.IntType(32)(1)
        name = f"masked.store.{suffix(kind)}.p0"
        call(self.builder, name, ir.VoidType(), vector, address, alignment, mask)


_I64 = ir.IntType(64)
_WORDS = ir.VectorType(ir.IntType(32), LANES)


def _constant(bits: int, values: list[Any]) -> Any:
    return ir.VectorType(ir.IntType(bits), len(values))([int(value) for value in values])


def _compiled(returned: Any, write: Callable[..., Any], *kinds: Any) -> tuple[Any, Any]:
    """What an intrinsic returns. Arrays reach ``write`` as addresses, and numbers in 64 bits."""

    def generate(*state: Any) -> Any:
        vectors = _Vectors(*state)
        return write(vectors, *vectors.arguments)

    widened = [kind if isinstance(kind, types.Array) else types.int64 for kind in kinds]
    return returned(*widened), generate


def _split(v: _Vectors, keys: Any, at: Any, pivot: Any, low: Any, high: Any) -> Any:
    kind = ir.VectorType(v.key, 8 * VECTOR_BYTES // v.key.width)
    some = v.load(keys, at, kind)
    is_below = v.builder.icmp_signed("<", some, v.repeated(pivot, kind))
    n_below = v.count(is_below)
    n_others = v.builder.sub(_I64(kind.count), n_below)
    v.store(v.chosen_first(some, is_below), keys, low)
    others = v.chosen_first(some, v.builder.not_(is_below))
    v.store_first(others, n_others, keys, v.builder.sub(high, n_others))
    return n_below


@operation
def split(context: Any, keys: Any, at: Any, pivot: Any, low: Any, high: Any) -> Any:
    """Copy a vector: its keys below the pivot up from ``low``, the others down from ``high``.

    Returns how many are below. It writes a whole vector at ``low``.
    """
    return _compiled(types.int64, _split, keys, at, pivot, low, high)


def _note_odd(v: _Vectors, keys: Any, at: Any, orders: Any, places: Any, end: Any) -> Any:
    some = v.load(keys, at, ir.VectorType(v.key, LANES))
    is_odd = v.builder.trunc(some, ir.VectorType(ir.IntType(1), LANES))
    order = v.load(orders, v.builder.mul(v.bits(is_odd), _I64(LANES)), _WORDS)
    v.store(v.builder.add(order, v.repeated(at, _WORDS)), places, end)
    return v.count(is_odd)


@operation
def note_odd(context: Any, keys: Any, at: Any, orders: Any, places: Any, end: Any) -> Any:
    """Of ``LANES`` keys, write the odd ones' places at ``end``, and return how many they are."""
    return _compiled(types.int64, _note_odd, keys, at, orders, places, end)


def _bitonic_steps() -> Iterator[int]:
    """In each step, place i is compared with place i ^ step, and the lower gets the smaller key."""
    for doubling in range(1, NETWORK_KEYS.bit_length()):
        yield 2**doubling - 1
        yield from (2**bit for bit in reversed(range(doubling - 1)))


def _exchanged(v: _Vectors, registers: list[Any], step: int) -> list[Any]:
    """Places run across the registers first, so that most steps needn't move a lane."""
    lane_step, register_step = divmod(step, REGISTERS)
    partner_lanes = [lane ^ lane_step for lane in range(REGISTER_LANES)]
    exchanged = []
    for number, own in enumerate(registers):
        partners = registers[number ^ register_step]
        other = v.pick(partners, partners, partner_lanes)
        is_less = v.builder.icmp_signed("<", own, other)
        smaller = v.builder.select(is_less, own, other)
        larger = v.builder.select(is_less, other, own)
        is_lower = [place < place ^ step for place in range(number, NETWORK_KEYS, REGISTERS)]
        exchanged.append(v.builder.select(_constant(1, is_lower), smaller, larger))
    return exchanged


def _transposed(v: _Vectors, registers: list[Any]) -> list[Any]:
    """So that places run along each register. Each round interleaves the two halves."""
    zipped = np.arange(2 * REGISTER_LANES).reshape(2, -1).T.reshape(2, -1).tolist()
    half = REGISTERS // 2
    for _ in range(half.bit_length()):
        couples = zip(registers[:half], registers[half:], strict=True)
        registers = [v.pick(one, other, lanes) for one, other in couples for lanes in zipped]
    return registers


def _sort_few(v: _Vectors, keys: Any, start: Any, count: Any, out: Any) -> None:
    kind = ir.VectorType(v.key, REGISTER_LANES)
    largest = kind([2 ** (v.key.width - 1) - 1] * REGISTER_LANES)
    firsts = range(0, NETWORK_KEYS, REGISTER_LANES)
    registers = []
    for first in firsts:
        places = kind(list(range(first, first + REGISTER_LANES)))
        is_key = v.builder.icmp_signed("<", places, v.repeated(count, kind))
        some = v.load(keys, v.builder.add(start, _I64(first)), kind)
        registers.append(v.builder.select(is_key, some, largest))
    for step in _bitonic_steps():
        registers = _exchanged(v, registers, step)
    for first, register in zip(firsts, _transposed(v, registers), strict=True):
        v.store(register, keys, v.builder.add(out, _I64(first)))


@operation
def sort_few(context: Any, keys: Any, start: Any, count: Any, out: Any) -> Any:
    """Copy ``count`` keys to ``out``, in order. It reads and writes ``NETWORK_KEYS`` places."""
    return _compiled(types.void, _sort_few, keys, start, count, out)
