"""The random numbers of NASA's NAS Parallel Benchmarks: x(k) = 5^13 x(k-1) mod 2^46.

These are plain functions, so they work in kernels and in Python alike. In a kernel the products wrap at 64 bits,
which leaves their low 46 bits right.
"""

MULTIPLIER = 5**13
MASK = 2**46 - 1
SCALE = 2.0**-46


def jump(state, steps):
    """The state after this many draws, by repeated squaring, so that each iteration can start where it needs to."""
    power = MULTIPLIER
    while steps > 0:
        if steps & 1:
            state = (state * power) & MASK
        power = (power * power) & MASK
        steps >>= 1
    return state


def draw(state):
    """The next state, and its value in (0, 1)."""
    state = (state * MULTIPLIER) & MASK
    return state, state * SCALE
