"""Two OpenCL devices in one program. PoCL makes them of one CPU, if it is told to before it starts."""

import pytest
from support.common import run_script


def test_copies_faults_and_products_on_two_opencl_devices(tmp_path):
    program = """
        import numpy as np
        import towpath as tp
        from towpath import blas
        from towpath.backends import registry

        if len(registry.driver_for("opencl").devices()) < 2:
            raise SystemExit(77)

        @tp.kernel
        def add_one(i, x):
            x[i] += 1

        tp.init("opencl:0")
        x = tp.asarray(np.arange(9.0))
        for device in ["opencl:1", "opencl:0"] * 3:
            tp.parallel_for(9, add_one, x)
            x = x.to_device(device)
        np.testing.assert_array_equal(x, np.arange(9.0) + 6)

        try:
            tp.parallel_for(10, add_one, x)
            x.to_device("opencl:1").tolist()
        except IndexError:
            print("the fault followed the copy")

        a, b = np.random.default_rng(0).integers(0, 9, (2, 64, 64)).astype(float)
        product = blas.gemm(tp.asarray(a), b, devices="all", memory_limit=1 << 16)
        np.testing.assert_array_equal(product, a @ b)
    """
    result = run_script(tmp_path, program, POCL_DEVICES="cpu cpu")
    if result.returncode == 77:
        pytest.skip("this OpenCL implementation has one device")
    assert result.returncode == 0, result.stderr
    assert "the fault followed the copy" in result.stdout
