"""Follows a function's control flow with expressions in place of values. Nothing is computed here.

A branch becomes a Choice, a `for` loop or comprehension becomes a Loop, and a call to a function
defined inside the saved one is replaced by its body. So the time taken depends on no value in the file.
"""

from __future__ import annotations

import heapq
import sys
from typing import Any, Sequence

from k2sm.code import expression as ex
from k2sm.code.bytecode import values
from k2sm.code.bytecode.calls import CALLS
from k2sm.code.bytecode.decoding import Instruction, Program
from k2sm.code.bytecode.frame import NULL, RESULT, UNASSIGNED, YIELDED, Definition, Frame, Inner, entry
from k2sm.code.bytecode.instructions import execute, iterator_slots, unsupported
from k2sm.code.bytecode.unmarshal import Code
from k2sm.code.errors import Malformed, Untranslatable
from k2sm.code.expression import Expr

MAX_STEPS = 20_000
MAX_NESTING = 40
MAX_SLOTS = 300

_END = sys.maxsize  # of the function, or of one pass through a loop
_RETURNS = ("RETURN_VALUE", "RETURN_CONST")
_RAISES = ("RAISE_VARARGS", "RERAISE")


class Machine:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.version = program.version
        self.steps = 0
        self.nesting = 0
        # From Python 3.11 no jump leads to a handler, so following the flow would miss it.
        for body in program.instructions.values():
            if any(one.name == "PUSH_EXC_INFO" for one in body):
                raise unsupported("PUSH_EXC_INFO")

    def result_of(self, code: Code, variables: dict[str, Expr], caller: Frame | None) -> Expr:
        ended = self.run(Frame(code, variables, caller), 0, _END, None)
        if ended is None:
            raise Untranslatable("It always raises an error.")
        if RESULT not in ended.variables:
            raise Malformed
        return ended.variables[RESULT]

    def call(self, frame: Frame, function: Expr, args: Sequence[Expr], kwargs: dict[str, Expr]) -> Expr:
        if isinstance(function, Inner):
            return self.inline(frame, function.definition, args, kwargs)
        if isinstance(function, ex.Attribute) and function.name in values.LIST_CHANGES:
            frame.change_list(function.parts[0], values.changed_list(function.parts[0], function.name, list(args)))
            return ex.Constant(None)
        args = [self.as_argument(frame, value) for value in args]
        kwargs = {key: self.as_argument(frame, value) for key, value in kwargs.items()}
        result = values.call(function, args, kwargs)
        if ex.is_named(function, ex.Attribute, "set_shape"):
            frame.substitute(function.parts[0], result)
        return result

    def inline(self, frame: Frame, function: Definition, args: Sequence[Expr], kwargs: dict[str, Expr]) -> Expr:
        variables = function.bind(args, kwargs)
        definer: Frame | None = frame
        while definer and definer.start != function.defined_in:
            definer = definer.caller
        for name in function.code.free:
            if definer is None:
                raise Untranslatable("It calls a closure that another function returned.")
            variables[name] = definer.variables.get(name, UNASSIGNED)
        self.spend(len(function.code.variables) + len(variables))
        return self.result_of(function.code, variables, frame)

    def as_argument(self, frame: Frame, value: Expr) -> Expr:
        """A function that is passed on, as to `map` or `tf.map_fn`, becomes a Function."""
        if not isinstance(value, Inner):
            return value
        function, start = value.definition, ex.next_serial()
        required = function.parameters[: len(function.parameters) - len(function.defaults)]
        parameters = [ex.Variable(name) for name in required]
        return ex.Function(start, parameters, self.inline(frame, function, parameters, {}))

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise Untranslatable(f"Following it takes more than the limit of {MAX_STEPS:,} steps.")

    def run(self, frame: Frame, at: int, stop: int, loop: int | None) -> Frame | None:
        """Go from `at` to `stop`, inside the loop that starts at `loop`. Return None if the code raises."""
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise Untranslatable(f"It is recursive, or nests more than {MAX_NESTING} calls, branches and loops.")
        instructions = self.program.instructions[frame.code]
        current: Frame | None = frame
        while current and at != stop:
            self.spend(1)
            if len(current.stack) + len(current.variables) > MAX_SLOTS:
                raise Untranslatable(f"It holds more than {MAX_SLOTS} values at once.")
            current, at = self.step(current, entry(instructions, at), at, stop, loop)
        self.nesting -= 1
        return current

    def step(self, frame: Frame, one: Instruction, at: int, stop: int, loop: int | None) -> tuple[Frame | None, int]:
        if one.name in _RAISES:
            return None, _END
        following = self.successors(one, at, loop)
        if one.name in _RETURNS:
            self.finish(frame, one, loop)
        elif one.name == "FOR_ITER":
            self.fold(frame, at)
        elif len(following) == 2:
            return self.branch(frame, one, following, stop, loop)
        elif one.name in CALLS:
            CALLS[one.name](self, frame, one)
        elif one.name != "JUMP":
            execute(frame, one, self.version)
        return frame, following[0]

    def successors(self, one: Instruction, at: int, loop: int | None) -> list[int]:
        """Where control goes next: on, then to the jump's target. A loop counts as one instruction."""
        if one.name in _RAISES or one.name in _RETURNS:
            return [] if one.name in _RAISES else [_END]
        if one.target is None:
            return [at + 1]
        if one.target <= at and one.target != loop:
            raise Untranslatable("It has a while loop, or leaves a loop with break.")
        target = _END if one.target == loop else one.target
        return [target] if one.name in ("JUMP", "FOR_ITER") else [at + 1, target]

    def finish(self, frame: Frame, one: Instruction, loop: int | None) -> None:
        if loop is not None:
            raise Untranslatable("It leaves a loop with return or break.")
        if one.name == "RETURN_CONST":
            frame.push(values.literal(entry(frame.code.constants, one.argument)))
        if len(frame.stack) != 1:
            raise Malformed
        frame.variables = {RESULT: frame.variables.get(YIELDED, frame.pop())}

    def branch(
        self, frame: Frame, one: Instruction, following: list[int], stop: int, loop: int | None
    ) -> tuple[Frame | None, int]:
        """Follow both ways to where they meet. A way that raises is left out: the writer did not take it."""
        condition = tested = frame.pop()
        jumped = frame.copy()
        if one.name.endswith("_OR_POP"):
            jumped.push(tested)
        elif not one.name.startswith("POP_JUMP_IF_"):
            raise unsupported(one.name)
        if one.name.endswith("_NONE"):
            condition = values.comparison("is", tested, ex.Constant(None))
        ways = [(frame, following[0]), (jumped, following[1])]
        if "_FALSE" not in one.name and "_NOT_NONE" not in one.name:
            ways.reverse()
        if isinstance(condition, ex.Constant) and not hasattr(condition.value, "shape"):
            return ways[0] if condition.value else ways[1]
        join = min(self.meeting_point(frame, following, loop), stop)
        yes, no = [self.run(way, at, join, loop) for way, at in ways]
        return (self.merged(condition, yes, no) if yes and no else yes or no), join

    def meeting_point(self, frame: Frame, starts: list[int], loop: int | None) -> int:
        instructions = self.program.instructions[frame.code]
        frontier = sorted(set(starts))
        while len(frontier) > 1:
            self.spend(1)
            at = heapq.heappop(frontier)
            for following in self.successors(entry(instructions, at), at, loop):
                if following not in frontier:
                    heapq.heappush(frontier, following)
        return frontier[0]

    def merged(self, condition: Expr, yes: Frame, no: Frame) -> Frame:
        if len(yes.stack) != len(no.stack):
            raise Malformed
        merged, if_true, if_false = yes.copy(), yes.slots(), no.slots()
        self.spend(len(if_true) // 4)
        for slot in {**if_true, **if_false}:
            first, second = if_true.get(slot, UNASSIGNED), if_false.get(slot, UNASSIGNED)
            if first is second:
                continue
            # A variable that one way leaves unset is read only after the other way.
            if UNASSIGNED in (first, second):
                node = first if second is UNASSIGNED else second
            else:
                node = values.choice(condition, first, second)
                node.is_unshared = yes.may_change(first) and no.may_change(second)
                values.share([] if node.is_unshared else [first, second])
            merged.set_slot(slot, node)
        return merged

    def fold(self, frame: Frame, head: int) -> None:
        """Replace what a loop changes by the results of a Loop.

        Which slots change is not known beforehand, so the body is followed until no more are found. For

            total = 0
            for part in parts:
                total = total + part

        the first pass ends with `total` as `0 + part`, so it changes, and so does `part`. The second starts with a
        Variable for each, ends with `total + part`, and finds no others. Only `total` is read before it is set, so
        it alone is carried: it becomes Loop(lambda total, part: total + part, parts, 0).
        """
        depth = iterator_slots(self.version)
        items = frame.stack[frame.position(depth)]
        values.share([items])
        before = frame.slots()
        changing: dict[Any, bool] = {}  # each with whether it always holds an unshared list
        while True:
            start = ex.next_serial()
            item = ex.Variable(self.item_name(frame, head))
            inside, current = frame.copy(), {}
            for slot, is_unshared in changing.items():
                current[slot] = ex.Variable(slot if isinstance(slot, str) else "state")
                current[slot].is_unshared = is_unshared
                inside.set_slot(slot, current[slot])
            inside.push(item)
            ended = self.run(inside, head + 1, _END, head)
            if ended is None:
                raise Untranslatable("It always raises an error.")
            if len(ended.stack) != len(frame.stack) or ended.stack[-depth] is not items:
                raise Malformed
            after = ended.slots()
            self.spend(len(after))
            found = {
                slot: changing.get(slot, True) and ended.may_change(node) and frame.may_change(before.get(slot, NULL))
                for slot, node in after.items()
                if slot in changing or node is not before.get(slot)
            }
            if found == changing:
                break
            changing = found
        frame.take(depth)
        # From 3.12 the instructions after the loop drop the iterator, and one more value.
        frame.push(*[NULL] * (depth + 1) if self.version >= (3, 12) else [])
        self.close_loop(frame, start, items, item, current, after, changing)

    def close_loop(
        self,
        frame: Frame,
        start: int,
        items: Expr,
        item: ex.Variable,
        current: dict[Any, ex.Variable],
        after: dict[Any, Expr],
        changing: dict[Any, bool],
    ) -> None:
        """`current` holds each changing slot's Variable in the body, and `after` what the body makes of it."""
        before = frame.slots()
        read = set(ex.walk(ex.TupleOf(*[after[slot] for slot in current]), start))
        self.spend(len(read) // 4)
        had_value = {slot for slot in current if not isinstance(before.get(slot, UNASSIGNED), ex.Opaque)}
        carried = [slot for slot in current if slot in had_value or current[slot] in read]
        first = [before[slot] if slot in had_value else ex.Constant(None) for slot in carried]
        values.share(first + [after[slot] for slot in carried])
        state = [current[slot] for slot in carried]
        ends = [after[slot] for slot in carried]
        is_single = len(carried) == 1
        step = ex.Function(start, [*state, item], ends[0] if is_single else values.sequence(ex.TupleOf, ends))
        loop = ex.Loop(step, items, *first)
        results = [loop if is_single else values.index(loop, ex.Constant(position)) for position in range(len(ends))]
        for slot in current:
            frame.set_slot(slot, ex.Opaque("a variable that is set only inside a loop"))
        for slot, result in zip(carried, results):
            result.is_unshared = changing[slot]
            frame.set_slot(slot, result)

    def item_name(self, frame: Frame, head: int) -> str:
        first = entry(self.program.instructions[frame.code], head + 1)
        if first.name == "STORE_DEREF":
            return entry(frame.code.cells, first.argument)
        if not first.name.startswith("STORE_FAST"):
            return "item"
        return entry(frame.code.variables, first.argument if first.name == "STORE_FAST" else first.argument >> 4)


def require_complete(root: Expr) -> None:
    """Refuse a result that depends on something which exists only during translation."""
    for node in ex.walk(root):
        if isinstance(node, ex.Opaque):
            raise Untranslatable(f"Its result depends on {node.name}.")
        if isinstance(node, ex.Module):
            raise Untranslatable(f"It uses the module {node.name} as a value.")
        if isinstance(node, Inner) or ex.is_named(node, ex.Attribute, *values.LIST_CHANGES):
            raise Untranslatable("It keeps a function as a value, instead of calling it.")
