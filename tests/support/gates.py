"""Holds OpenCL queues back by user events, which takes no processor and depends on no timing."""

import threading

import pyopencl as cl


class Gates:
    def __init__(self, seconds=0.05):
        self.seconds, self._timers = seconds, []

    def hold(self, queue):
        """The queue's later work starts only after `seconds`, or at `open`."""
        gate = cl.UserEvent(queue.context)
        cl.enqueue_barrier(queue, wait_for=[gate])
        timer = threading.Timer(self.seconds, gate.set_status, [cl.command_execution_status.COMPLETE])
        self._timers.append((timer, gate))
        timer.start()

    def open(self):
        for timer, gate in self._timers:
            timer.cancel()
            timer.join()
            if gate.command_execution_status != cl.command_execution_status.COMPLETE:
                gate.set_status(cl.command_execution_status.COMPLETE)
