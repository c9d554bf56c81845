"""Functions and lambdas that are defined inside a kernel. They read its variables as those are at each call."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from inspect import Parameter

from towpath.compiler.frontend.frame import Frame
from towpath.compiler.frontend.source import FunctionNode
from towpath.compiler.ir.values import Value


class InnerFunction:
    described_as = "an inner function"

    def __init__(self, node: FunctionNode, outer: Frame, evaluate: Callable[[ast.expr], Value]) -> None:
        """`evaluate` gives the value of a default, now."""
        self.node, self._outer, self._hidden = node, outer, outer.of_generator
        args, positional = node.args, [*node.args.posonlyargs, *node.args.args]
        defaults = dict(zip(positional[len(positional) - len(args.defaults) :], args.defaults, strict=True))
        defaults |= {arg: default for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True) if default}
        groups = {
            Parameter.POSITIONAL_ONLY: args.posonlyargs,
            Parameter.POSITIONAL_OR_KEYWORD: args.args,
            Parameter.VAR_POSITIONAL: [args.vararg] if args.vararg else [],
            Parameter.KEYWORD_ONLY: args.kwonlyargs,
            Parameter.VAR_KEYWORD: [args.kwarg] if args.kwarg else [],
        }
        self.signature = inspect.Signature(
            [
                Parameter(arg.arg, kind, default=evaluate(defaults[arg]) if arg in defaults else Parameter.empty)
                for kind, group in groups.items()
                for arg in group
            ]
        )

    def new_frame(self) -> Frame:
        outer = self._outer
        source = outer.source._replace(name=getattr(self.node, "name", "<lambda>"))
        frame = Frame(outer.state, outer.function, source, outer.typing, self.node, outer)
        frame.outer_generator = self._hidden
        return frame
