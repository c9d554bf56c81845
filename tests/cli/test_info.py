from support.common import run_script

PROGRAM = """
    import sys
    from towpath.cli import main
    sys.argv[1:] = ["info"]
    main()
"""


def test_info_shows_devices_compiler_cache_and_extras(tmp_path):
    cache = str(tmp_path / "[b]cache\udcff")
    result = run_script(tmp_path, PROGRAM, TOWPATH_CACHE=cache, TOWPATH_DEVICE="sim:2", PYTHONIOENCODING="utf-8")
    assert result.returncode == 0
    assert all(
        text in result.stdout
        for text in (
            "sim:2",
            "threads",
            "C compiler",
            "[b]cache",
            "NVRTC",
            "CuPy",
            "Matplotlib",
            "opencl:0",
            "TOWPATH_DEVICE=opencl",
            "PyOpenCL",
        )
    )


def test_info_says_how_to_get_what_is_missing(tmp_path):
    result = run_script(tmp_path, PROGRAM, CC="no-such-cc", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0
    assert "install gcc" in result.stdout and "CUDA is not available" in result.stdout
