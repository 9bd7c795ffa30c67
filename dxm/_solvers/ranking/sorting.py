"""Sorting a ranking's integer keys, many at once in LLVM's portable vector instructions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dxm._solvers.jit import IS_ZEN_4, inlined, kernel, span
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


class Sorter:
    """Sorts one ranking after another. Fill ``keys``, then ask for them ``in_order``."""

    def __init__(self, n_keys: int, key_type: type) -> None:
        self._scratch: np.ndarray = np.empty(3 * (n_keys + NETWORK_KEYS), key_type)
        self.keys = self._scratch[:n_keys]

    def in_order(self) -> np.ndarray:
        """``keys`` is used up."""
        if IS_ZEN_4:  # NumPy's AVX-512 sort is five times as slow there as on other processors
            return quicksorted(self._scratch, len(self.keys))
        self.keys.sort()
        return self.keys


@inlined
def _median(a: int, b: int, c: int) -> int:
    return max(min(a, b), min(max(a, b), c))


@inlined
def _pivot(keys: np.ndarray, start: int, count: int, draw: int) -> int:
    """About the median of nine keys. ``draw`` moves them, so that no pattern is slow each time."""
    step = count // 9
    at = start + ((draw * 40503 & 0xFFFF) * step >> 16)
    return _median(
        _median(keys[at], keys[at + 3 * step], keys[at + 6 * step]),
        _median(keys[at + step], keys[at + 4 * step], keys[at + 7 * step]),
        _median(keys[at + 2 * step], keys[at + 5 * step], keys[at + 8 * step]),
    )


@inlined
def _partition(scratch: np.ndarray, start: int, count: int, pivot: int, out: int) -> int:
    """Copy keys to ``out``, with those below the pivot first, and count these."""
    low, high = out, out + count
    lanes = VECTOR_BYTES // scratch.itemsize
    singles = count % lanes
    for at in span(start, start + singles):
        key = scratch[at]
        scratch[np.uint64(low)] = scratch[np.uint64(high - 1)] = key
        low += key < pivot
        high -= key >= pivot
    for at in range(start + singles, start + count, lanes):
        below = split(scratch, at, pivot, low, high)
        low += below
        high -= lanes - below
    return low - out


@kernel
def quicksorted(scratch: np.ndarray, n_keys: int) -> np.ndarray:
    """Sort the first keys of a ``Sorter``'s scratch. None may be the largest number of its type.

    Stretches go to and fro between the scratch's first two thirds, and end in the last, best first.
    """
    third = len(scratch) // 3
    waiting = [(0, n_keys, 0)]
    draw = 0
    while waiting:
        first, count, side = waiting.pop()
        start, out = first + side * third, first + 2 * third
        if count <= NETWORK_KEYS:
            sort_few(scratch, start, count, out)
            continue
        draw += 1
        pivot = _pivot(scratch, start, count, draw)
        opposite = first + (1 - side) * third
        below = _partition(scratch, start, count, pivot, opposite)
        if below:
            waiting.append((first + below, count - below, 1 - side))
            waiting.append((first, below, 1 - side))
        else:  # the pivot is the least key, so those that equal it are done
            equal = _partition(scratch, start, count, pivot + 1, opposite)
            scratch[out : out + equal] = pivot
            waiting.append((first + equal, count - equal, 1 - side))
    return scratch[2 * third : 2 * third + n_keys]
