"""Python's tracebacks and exceptions, and the ends that C++ and argparse put to a process."""

from hanglab.messages.signature import signature

TRACEBACK = signature("Traceback (most", r"Traceback \(most recent call last\)")
IGNORED_TRACEBACK = signature(
    "Exception ignored|Logging error|Exception in thread",
    r"Exception ignored|--- Logging error|Exception in thread",
)
FRAME = signature(
    '.py", line|.py:1 in',
    r"""File ["']?(?P<file>[^"'\s]{1,400}\.py)["']?, line (?P<line>\d{1,7}), in """
    r"(?=(?P<wrapped>[\w<>\n]{1,20}))(?P<function>[\w<>]+)",
    # rich's box, which breaks a long path anywhere
    r"(?<![^\s\]])(?P<file>(?:[/~]|[a-z]:\\)[^\x20]{1,400}?\.py):(?P<line>\d{1,7}) in (?P<function>[\w<>]+)",
)
RAISED = signature(
    "Error:|Exception:|AssertionError|NotImplementedError|MemoryError|StopIteration|KeyboardInterrupt"
    "|dynamo.exc|exceptions.",
    r"(?-i:(?<![\w.])(?<!except\x20)(?:\w{1,60}\.){0,8}"
    r"(?P<type>[A-Z]\w{0,60}(?:Error|Exception)|Exception|(?:(?<=\.exc\.)|(?<=\.exceptions\.))[A-Z]\w{1,60})"
    r":(?!:)"
    r"\s?(?=(?P<wrapped>.{0,200}))(?P<message>[^\n]{0,300}))",
    r"(?-i:(?<![^\s:\]])(?<!raise\x20)(?<!except\x20)"
    r"(?P<type>AssertionError|NotImplementedError|MemoryError|StopIteration|KeyboardInterrupt)(?![^\n]))",
    keep="all",
)
HANDLED = signature("During handling of the above", "During handling of the above exception", keep="all")
BAD_COMMAND = signature(
    "error: unrecognized|error: the following|error: argument|can't open file",
    r"\.py: error: (?P<reason>(?:unrecognized|the following) arguments[^\n]{1,200}|argument [^\n]{1,200})",
    r": (?P<reason>can't open file [^\n]{1,200})",
)
NATIVE = signature("what():", r"what\(\): (?=(?P<wrapped>\S.{0,200}))(?P<message>[^\n]{1,200})")
