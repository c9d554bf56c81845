"""The check that stands in for a GPU's compiler refuses what that would, even after a similar kernel has passed."""

import pytest
from support import cuda_code

import towpath as tp

KERNEL = 'extern "C" __global__ void k(int *x) {{ {} }}'
SHARED = "__shared__ int s[{}]; s[x[0]] = 1; x[1] = s[x[2]];"
MOVE = 'asm volatile("mov.b32 %0, {};" : "=r"(x[0]));'
CALL = "__device__ int absent(int); x[0] = absent(x[1]);"


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("x[0] = 1;", "x[0] = y;", "undefined"),
        (SHARED.format(8), SHARED.format(100_000), "too much shared"),
        (MOVE.format(1), MOVE.format("nothing"), "nothing"),
        ("x[0] = x[1];", CALL, "Unresolved extern"),
    ],
)
def test_a_bad_kernel_is_refused(good, bad, message):
    cuda_code.check(KERNEL.format(good))
    with pytest.raises(tp.CompileError, match=message):
        cuda_code.check(KERNEL.format(bad))
