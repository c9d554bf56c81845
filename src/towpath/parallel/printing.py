"""Prints the output of a kernel's `print` calls on the host."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from towpath.arrays.core import assignment
from towpath.arrays.core.operators import assign_value
from towpath.backends.contract import Copy
from towpath.compiler.frontend.syntax.messages import LOG, LOGGED_WORDS, text_of
from towpath.compiler.ir.values import Message
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.transfers import Host, address_of, on_host


class Log:
    """`with log:` around a launch waits for it and prints, so that its lines come before the host's later ones."""

    def __init__(self, engine: Engine, messages: Sequence[Message]) -> None:
        self._messages, self._shown = messages, False
        size = 1 + LOGGED_WORDS + max(message.words for message in messages)
        self.view = assignment.new_view(engine, (size,), LOG.type.dtype)

    def __enter__(self) -> None:
        assign_value(self.view.reshaped((1,), (1,)), 0)

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is KeyboardInterrupt:
            return
        try:
            on_host("print", self.view.engine, (self.view,), (), self._show)
        except Exception:
            # The wait raised the kernel's fault, which is when its lines are wanted most.
            if not self._shown:
                on_host("print", self.view.engine, (self.view,), (), self._show)
            raise

    def _show(self) -> None:
        self._shown = True
        used = int(self._words(1)[0])
        print(text_of(self._messages, self._words(min(1 + used, self.view.size))[1:].tolist()), end="")
        if used > LOGGED_WORDS:
            print(
                f"towpath: a launch prints at most {LOGGED_WORDS:,} numbers. Later lines were left out.",
                file=sys.stderr,
            )

    def _words(self, count: int) -> Host:
        engine = self.view.engine
        if not engine.target.is_gpu:
            return self.view.as_numpy()[:count]
        words = np.empty(count, self.view.dtype)
        engine.copy_now(Copy("download", address_of(words), self.view.address, words.nbytes))
        return words
