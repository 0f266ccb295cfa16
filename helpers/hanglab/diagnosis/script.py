"""What the user's source says about the way to a call: the branches, loops and try blocks around it."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from hanglab.model.evidence import Frame

_ABOUT_RANK = re.compile(r"rank|is_(\w+_)?(main|master|primary|chief|leader|root|zero)|process_index", re.I)
_ALL_BUT_ONE = re.compile(r"!=|> 0|\bnot [\w.]*is_|\bis_main is None")
_JUST_ONE = re.compile(r"==|\bnot\b|is_")
_IS_RANK_ZERO = re.compile(r"[\w.]*rank\w*(\(\))? == 0", re.I)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


@dataclass(frozen=True)
class Block:
    """A compound statement around a line, and which of its parts the line is in."""

    file: str
    node: ast.stmt
    part: str  # "body", "orelse", "handlers" or "finalbody"; "after" if the body always leaves
    flags: frozenset[str] = frozenset()  # names in this file that are set only on rank 0

    @property
    def frame(self) -> Frame:
        return Frame(self.file, self.node.lineno, "", True)

    @property
    def is_branch(self) -> bool:
        return isinstance(self.node, ast.If) and "__name__" not in ast.unparse(self.node.test)

    @property
    def steers(self) -> bool:
        """Whether it decides if, or how often, the line is run."""
        return self.is_branch or self.is_loop or self.part == "handlers" or self.swallows_errors

    @property
    def ends_in_a_jump(self) -> bool:
        last = getattr(self.node, self.part, [None])[-1]
        return last is None or isinstance(last, ast.Return | ast.Continue | ast.Break | ast.Raise)

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, ast.For | ast.While) and self.part == "body"

    @property
    def tests_rank(self) -> bool:
        return bool(_ABOUT_RANK.search(self._test))

    @property
    def _test(self) -> str:
        text = ast.unparse(self.node.test) if isinstance(self.node, ast.If) else ""
        return re.sub(r"\w+", lambda word: "is_main" if word[0] in self.flags else word[0], text)

    @property
    def admits(self) -> Literal["one rank", "all but one"] | None:
        """Whom a test of the rank lets into this part, where the test singles one rank out."""
        test = self._test if self.tests_rank else ""
        excludes = bool(_ALL_BUT_ONE.search(test))
        if not excludes and not _JUST_ONE.search(test):
            return None
        return "all but one" if excludes == (self.part == "body") else "one rank"

    @property
    def swallows_errors(self) -> bool:
        if isinstance(self.node, ast.With):
            return any("suppress" in ast.unparse(item.context_expr) for item in self.node.items)
        return (
            isinstance(self.node, ast.Try)
            and self.part == "body"
            and any(not _gives_up(handler) for handler in self.node.handlers)
        )

    def catches(self, names: re.Pattern[str]) -> bool:
        """Whether it carries on after an error of one of these types. A bare except is BaseException."""
        if isinstance(self.node, ast.With):
            caught = [ast.unparse(item.context_expr) for item in self.node.items]
        elif isinstance(self.node, ast.Try):
            handlers = [handler for handler in self.node.handlers if not _gives_up(handler)]
            caught = [ast.unparse(one.type) if one.type else "BaseException" for one in handlers]
        else:
            return False
        return self.swallows_errors and any(map(names.search, caught))

    def ways_past(self, line: int, after: int = 0) -> list[Frame]:
        """The jumps in this loop, below line `after`, by which a pass can miss `line`."""
        found = [
            node.lineno
            for node in _walk_scope(self.node)
            if isinstance(node, ast.Break | ast.Continue | ast.Return) and node.lineno > after
            if node.lineno < line or not (after or isinstance(node, ast.Continue))
        ]
        return [Frame(self.file, jump, "", True) for jump in sorted(found)]

    def line_of(self, frames: Sequence[Frame]) -> int:
        """The line of this block that `frames` pass through, or 0."""
        span = range(self.node.lineno, (self.node.end_lineno or 0) + 1)
        return next((frame.line for frame in frames if frame.file == self.file and frame.line in span), 0)


def _gives_up(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    only_interrupts = handler.type is not None and ast.unparse(handler.type) == "KeyboardInterrupt"
    return only_interrupts or isinstance(last, ast.Raise) or bool(re.search(r"exit\(", ast.unparse(last)))


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _SCOPES):
            yield child
            yield from _walk_scope(child)


class Script:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts
        self._trees: dict[str, ast.Module | None] = {}
        self._flags: dict[str, frozenset[str]] = {}
        self._blocks: dict[tuple[str, int], list[Block]] = {}

    def around(self, frames: Sequence[Frame]) -> list[Block]:
        """Outermost first, through every frame."""
        return [
            block for frame in frames if frame.user for block in self._around_line(frame.file, frame.line)
        ]

    def only_around(self, frames: Sequence[Frame], others: Sequence[Frame]) -> list[Block]:
        """The blocks on the way to one call that are not on the way to the other."""
        shared = set(self.around(others))
        return [block for block in self.around(frames) if block not in shared]

    def are_alternatives(self, one: Sequence[Frame], other: Sequence[Frame]) -> bool:
        """Whether the two are in different arms of one if statement."""
        arms = {block.node for block in self.only_around(one, other) if block.is_branch}
        return any(block.node in arms for block in self.only_around(other, one))

    def returns_above(self, frame: Frame, after: int) -> list[Frame]:
        """The returns of this frame's function that lie between line `after` and its own."""
        tree = self._tree(frame.file)
        functions = [
            node
            for node in (ast.walk(tree) if tree else ())
            if isinstance(node, _SCOPES) and node.lineno <= frame.line <= (node.end_lineno or 0)
        ]
        inside = _walk_scope(functions[-1]) if functions else ()
        lines = [
            node.lineno
            for node in inside
            if isinstance(node, ast.Return) and after < node.lineno and (node.end_lineno or 0) < frame.line
        ]
        return [Frame(frame.file, line, "", True) for line in sorted(lines)]

    def _around_line(self, file: str, line: int) -> list[Block]:
        if (file, line) not in self._blocks:
            blocks: list[Block] = []
            node: ast.AST | None = self._tree(file)
            if file not in self._flags:
                self._flags[file] = _rank_zero_flags(node) if node else frozenset()
            flags = self._flags[file]
            while node is not None:
                part, inner = next(_parts_holding(node, line), ("", None))
                if isinstance(node, _SCOPES):
                    blocks.clear()  # what encloses a definition says nothing about its calls
                elif inner and isinstance(node, ast.stmt):
                    blocks.append(Block(file, node, part, flags))
                blocks += _exits_before(file, getattr(node, part, ()), line, flags) if inner else ()
                node = inner
            self._blocks[file, line] = blocks
        return self._blocks[file, line]

    def _tree(self, file: str) -> ast.Module | None:
        if file not in self._trees:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._trees[file] = ast.parse(self._texts.get(file, ""))
            except (SyntaxError, ValueError, RecursionError):  # cut short, or for a newer Python
                self._trees[file] = None
        return self._trees[file]


def _rank_zero_flags(tree: ast.AST) -> frozenset[str]:
    """As in `self.primary = rank == 0`, and `writer = SummaryWriter() if rank == 0 else None`."""
    flags, others = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            value = node.value
            if isinstance(value, ast.IfExp) and ast.unparse(value.orelse) == "None":
                value = value.test
            is_flag = isinstance(value, ast.Compare) and _IS_RANK_ZERO.fullmatch(ast.unparse(value))
            (flags if is_flag else others).update(ast.unparse(one).rpartition(".")[2] for one in node.targets)
    return frozenset(flags - others)


def _exits_before(file: str, statements: Sequence[ast.AST], line: int, flags: frozenset[str]) -> list[Block]:
    """What follows `if rank != 0: return` is in effect that statement's else part."""
    blocks = [
        Block(file, statement, "after", flags)
        for statement in statements
        if isinstance(statement, ast.If)
        and (statement.end_lineno or line) < line
        and isinstance(statement.body[-1], ast.Return | ast.Continue)
    ]
    return [block for block in blocks if block.admits == "one rank"]


def _parts_holding(node: ast.AST, line: int) -> Iterator[tuple[str, ast.AST]]:
    for part in ("body", "orelse", "handlers", "finalbody"):
        children = getattr(node, part, None)
        for child in children if isinstance(children, list) else ():
            if child.lineno <= line <= child.end_lineno:
                yield part, child


def diverging_frames(one: Sequence[Frame], other: Sequence[Frame]) -> tuple[Frame, Frame] | None:
    """The outermost frames in which two stacks differ."""
    return next(((ours, theirs) for ours, theirs in zip(one, other, strict=False) if ours != theirs), None)


def comes_first(one: Sequence[Frame], other: Sequence[Frame]) -> bool:
    """Whether `one` is above `other` in a function that both go through."""
    if not (divergence := diverging_frames(one, other)):
        return False
    ours, theirs = divergence
    return (ours.file, ours.function) == (theirs.file, theirs.function) and ours.line < theirs.line
