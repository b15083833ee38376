"""Analyses and rewrites a script's bytecode before it is loaded. No rewrite changes a result."""

from typing import NamedTuple

from slotwise.node.scripting import prototypes
from slotwise.node.scripting.prototypes import CONSTANT_OPERAND, Op, Prototype, instruction

# Globals that only rewritten code uses. No identifier can name them.
SELECT = b"(select)"
FINAL_CALLS = b"(final calls)"

# Lua 5.1.5 reserves no stack for the named parameters that a call of a vararg function leaves out
# (CVE-2014-5461). Seven slots are always spare, and calling a metamethod may take four of them.
_MOST_NAMED_WITH_VARARGS = 3
# The flags of a vararg function. One that never mentions `...` gets the table `arg`, and Lua
# reserves the stack again when it makes that table.
_IS_VARARG, _NEEDS_ARG = 2, 4
_MOST_REGISTERS = 250

# Their first operand is not a destination.
_KEEP_REGISTERS = frozenset(
    {Op.SETGLOBAL, Op.SETUPVAL, Op.SETTABLE, Op.JMP, Op.EQ, Op.LT, Op.LE, Op.TEST}
)
_CALLS = frozenset({Op.CALL, Op.TAILCALL, Op.TFORLOOP})
_ARGUMENT_TABLES = frozenset({b"KEYS", b"ARGV"})
# Each of these leads to any global.
_GLOBALS_ACCESSORS = frozenset({b"_G", b"load", b"loadstring"})


class UnsafeCodeError(Exception):
    pass


class Revision(NamedTuple):
    code: bytes
    # Whether it does nothing with KEYS and ARGV but read their items and length.
    only_reads_arguments: bool
    # The lines on which every call is a statement, whose results are dropped.
    discarding_lines: frozenset[int]


def revise(dump: bytes, is_script: bool) -> Revision:
    """`is_script` says that what the chunk returns is the reply to a client."""
    header, main = prototypes.parse(dump)
    functions = list(main.walk())
    only_reads_arguments = all(map(_only_reads_arguments, functions))
    discarding_lines = _discarding_lines(functions)
    if is_script:
        _defer_final_calls(main)
    for function in functions:
        _keep_calling_frames(function, function is main)
        if (
            function.vararg_flags & (_IS_VARARG | _NEEDS_ARG) == _IS_VARARG
            and function.parameter_count > _MOST_NAMED_WITH_VARARGS
        ):
            try:
                _take_parameters_from_varargs(function)
            except prototypes.TooLargeError:
                raise UnsafeCodeError(
                    f"function at line {function.first_line} is too complex"
                ) from None
    return Revision(header + prototypes.serialize(main), only_reads_arguments, discarding_lines)


def _discarding_lines(functions: list[Prototype]) -> frozenset[int]:
    statements: set[int] = set()
    others: set[int] = set()
    for function in functions:
        for index, operation, _, _, c in function.instructions():
            if operation in _CALLS:
                is_statement = operation == Op.CALL and c == 1
                (statements if is_statement else others).add(function.lines[index])
    return frozenset(statements - others)


def _only_reads_arguments(function: Prototype) -> bool:
    """Whether every load of KEYS or ARGV is at once overwritten by an index or length of it."""
    for index, operation, register, b, c in function.instructions():
        name = function.constants[b << 9 | c] if operation == Op.GETGLOBAL else None
        if name in _GLOBALS_ACCESSORS:
            return False
        if name in _ARGUMENT_TABLES:
            use = function.code[index + 1]
            is_read = use & 0x3F in (Op.GETTABLE, Op.LEN)
            if not (is_read and use >> 6 & 0xFF == use >> 23 == register):
                return False
    return True


def _keep_calling_frames(function: Prototype, is_main: bool) -> None:
    """Turn tail calls of library functions into plain calls. Our libraries are written in Lua,
    so `return redis.call(...)` would otherwise lose the line that its error must name. Other
    tail calls may be recursion that relies on them, but the main chunk cannot recur."""
    from_globals: set[int] = set()
    for index, operation, register, b, c in function.instructions():
        if operation == Op.TAILCALL and (is_main or register in from_globals):
            function.code[index] = instruction(Op.CALL, register, b, c)
        if operation == Op.GETGLOBAL or (operation == Op.GETTABLE and b in from_globals):
            from_globals.add(register)
        elif operation not in _KEEP_REGISTERS:
            from_globals.discard(register)


def _defer_final_calls(main: Prototype) -> None:
    """Turn `return redis.call(...)` into `return FINAL_CALLS[line](...)`, which leaves the
    command for the node to run. Its reply then never has to become Lua values."""
    code, constants, targets = main.code, main.constants, set(main.jumps().values())
    # By register: the index of the two instructions that loaded `redis.call` into it.
    loads: dict[int, int] = {}
    redis_load = -2
    for index, operation, register, b, c in main.instructions():
        if operation == Op.TAILCALL and register in loads and len(constants) < CONSTANT_OPERAND:
            line = CONSTANT_OPERAND + main.add_constant(float(main.lines[index]))
            start = loads[register]
            code[start] = instruction(Op.GETGLOBAL, register, 0, main.add_constant(FINAL_CALLS))
            code[start + 1] = instruction(Op.GETTABLE, register, register, line)
        if operation not in _KEEP_REGISTERS:
            # A call's arguments are worked out in the registers above its function.
            loads = {lower: start for lower, start in loads.items() if lower < register}
        if operation == Op.GETGLOBAL and constants[b << 9 | c] in (b"redis", b"server"):
            redis_load = index
        elif (
            operation == Op.GETTABLE
            and redis_load == index - 1
            and index not in targets
            and code[redis_load] >> 6 & 0xFF == b == register
            and c >= CONSTANT_OPERAND
            and constants[c - CONSTANT_OPERAND] == b"call"
        ):
            loads[register] = redis_load


def _take_parameters_from_varargs(function: Prototype) -> None:
    """Turn `function(a, b, c, d, ...)` into `function(...) local a, b, c, d = ...`, and each
    `...` of its own into `select(5, ...)`."""
    named, spare = function.parameter_count, function.register_count
    select, first = function.add_constant(SELECT), function.add_constant(named + 1.0)
    replacements = {}
    for index, operation, register, wanted, _ in function.instructions():
        if operation == Op.VARARG:
            # Several values go above all registers in use. A single one may go to any.
            base = spare if wanted == 2 else register
            replacements[index] = [
                instruction(Op.GETGLOBAL, base, 0, select),
                instruction(Op.LOADK, base + 1, 0, first),
                instruction(Op.VARARG, base + 2),
                instruction(Op.CALL, base, 0, wanted),
            ] + ([instruction(Op.MOVE, register, base)] if wanted == 2 else [])
    function.parameter_count, function.register_count = 0, spare + 3
    if function.register_count > _MOST_REGISTERS:
        raise prototypes.TooLargeError
    function.replace([instruction(Op.VARARG, 0, named + 1)], replacements)
