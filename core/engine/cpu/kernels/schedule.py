"""The kernel that every thread of the pool runs: it works through a list of steps, taking units as they come.

Units are numbered through the whole list, and two counters say how many were taken and how many are done. A
step waits for units, never for threads, so a thread that is late or has lost its core holds nobody up
unless it has a unit in hand.
"""

from llvmlite import ir

from llmchat.core.engine.cpu.kernels.jit import Bytes, Ints, intrinsic, kernel
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels.value import ADDRESS, I32, I64, VOID, Address, Value

# The table has a row for each call of a kernel. A step is one or more calls, and its first row describes it.
KERNEL = 0
UNITS = 1
WAITS = 2  # whether all the steps before must be done first
CALLS = 3  # how many rows the step has: each unit goes through all of their kernels, on one thread
ARGUMENTS = 4
ROW = 32
TAKEN, DONE, COUNTERS = 0, 16, 32  # on cache lines of their own
SPINS = 4000  # about 0.1 ms; after that the core is offered to whoever is keeping us waiting


@intrinsic(int)
def read(counter: Address) -> Value:
    return Value(counter.builder, counter.builder.load_atomic(counter.typed(I64), "acquire", 8))


@intrinsic()
def increase(counter: Address, amount: Value) -> None:
    counter.builder.atomic_rmw("add", counter.typed(I64), amount.ir, "release")


@intrinsic(bool)
def exchange(counter: Address, expected: Value, new: Value) -> Value:
    outcome = counter.builder.cmpxchg(counter.typed(I64), expected.ir, new.ir, "monotonic")
    return Value(counter.builder, counter.builder.extract_value(outcome, 1))


@intrinsic()
def pause(spins: Value) -> None:
    ISA.pause(spins)


@intrinsic()
def call_sleep(sleep: Address, duration: Value) -> None:
    sleep.builder.call(sleep.typed(ir.FunctionType(VOID, [I32])), [duration.to(I32).ir])


@intrinsic()
def call_kernel(step: Address, unit: Value, scratch: Address) -> None:
    entry = Address(step.builder, (step + 8 * KERNEL).load(ADDRESS).ir)
    signature = ir.FunctionType(VOID, [ADDRESS, I64, ADDRESS])
    step.builder.call(entry.typed(signature), [(step + 8 * ARGUMENTS).ir, unit.ir, scratch.ir])


@kernel
def work(rows: int, scratch: Bytes, table: Ints, counters: Ints, threads: int, sleep: Bytes, nap: int) -> None:
    row = start = 0
    while row < rows:
        step, spins = table + row * ROW, 0
        while step[WAITS] and read(counters + DONE) < start:
            spins += 1
            if spins < SPINS:
                pause(spins)
            else:
                call_sleep(sleep, nap)
        stop = start + step[UNITS]
        while True:
            first = read(counters + TAKEN)
            if first >= stop:
                break
            # Long runs of units keep memory streaming; short ones at the end let the threads finish together.
            end = first + max(1, (stop - first) // (2 * threads))
            if exchange(counters + TAKEN, first, end):
                for unit in range(first, end):
                    for call in range(step[CALLS]):
                        call_kernel(step + call * ROW, unit - start, scratch)
                increase(counters + DONE, end - first)
        row, start = row + step[CALLS], stop
