"""The fixture that users get for their own tests."""

import re

from support.common import HAS_GPU, run_script

THEIR_TESTS = """
    import pytest

    import towpath as tp


    def take_turns(i, x, order):
        order[i] = tp.atomic_add(x, 0, 1)


    def test_order(towpath_device):
        x, order = tp.zeros(1, int), tp.zeros(40, int)
        tp.parallel_for(40, take_turns, x, order)
        assert x.device == towpath_device
        print(f"\\norder on {towpath_device}:", order.tolist())


    def test_race(towpath_device):
        tp.parallel_for(40, overwrite, tp.zeros(1, int), tp.zeros(40, int))


    def overwrite(i, x, where):
        x[where[i]] = i


    @pytest.mark.parametrize("towpath_device", ["sim:1"], indirect=True)
    def test_chosen(towpath_device):
        assert str(tp.device()) == "sim:1"


    def test_late(request):
        request.getfixturevalue("towpath_device")


    if __name__ == "__main__":
        for option in "--towpath-seeds=0", "--towpath-devices=gpu", "--towpath-seeds=2":
            print("status", int(pytest.main([__file__, "-sv", "--color=no", "-p", "towpath.pytest_plugin", option])))
"""


def test_it_tries_each_device_and_seed_and_reports_what_a_test_left(tmp_path):
    printed = run_script(tmp_path, THEIR_TESTS, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="").stdout
    orders = re.findall(r"order on (\S+): (.*)", printed)
    assert [name for name, _ in orders][:4] == ["cpu", "sim:0", "sim:0", *["cuda:0"] * HAS_GPU]
    assert orders[1][1] != orders[2][1]
    errors = re.findall(r"ERROR at teardown of (\S+)", printed)
    assert errors == ["test_race[sim:0-seed0]", "test_race[sim:0-seed1]"]
    assert re.findall(r"test_chosen(\S*) (\w+)", printed) == [("[sim:1]", "PASSED")]
    assert "must see it when it collects" in printed
    assert re.findall(r"^status (\d)", printed, re.MULTILINE) == ["4", "4", "1"], "4 is pytest's for bad options"
