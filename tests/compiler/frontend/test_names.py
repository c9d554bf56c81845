"""The user's names, strings and paths neither break nor alter the code that is generated."""

import runpy

import numpy as np
import pytest

import towpath as tp
from towpath.backends.registry import target
from towpath.compiler.codegen import sources as targets
from towpath.compiler.frontend.lowering import lower
from towpath.parallel.launcher_building import _array_type

AWKWARD = "\"' \\ */ /* $x ${y} %s %n {z} {\n#define é数\r\x0c\u2028??/"


def run(kernel):
    x = tp.zeros(2)
    tp.parallel_for(2, kernel, x)
    return x.tolist()


def as_in_python(kernel):
    x = np.zeros(2)
    for i in range(2):
        kernel(i, x)
    return x.tolist()


def test_strings_and_paths(device, tmp_path, capsys):
    path = tmp_path / f"{AWKWARD}.py"
    path.parent.mkdir(parents=True)
    path.parent.joinpath(path.name).write_text(
        f"def kernel(i, x):\n    {AWKWARD!r}\n    print({AWKWARD!r}, i, sep={AWKWARD!r})\n"
        f"    assert x[i] == 0, {AWKWARD!r}\n    x[i] = 1\n",
        encoding="utf-8",
    )
    kernel = runpy.run_path(str(path))["kernel"]
    kernel.__name__ = kernel.__qualname__ = AWKWARD
    assert run(kernel) == [1, 1]
    tp.wait()
    assert capsys.readouterr().out == "".join(f"{AWKWARD}{AWKWARD}{i}\n" for i in range(2))
    with pytest.raises(AssertionError) as caught:
        tp.parallel_for(1, kernel, tp.ones(2))
        tp.wait()
    assert AWKWARD in str(caught.value) and f'File "{path}", line 4' in str(caught.value)


def test_only_letters_and_digits_of_a_name_reach_the_code(cpu, load):
    def kernel(i, x):
        x[i] = 1

    def sources(function):
        lowered = lower(function, (tp.zeros(2),), [True], None, True, _array_type).kernel
        return [targets.cpu_source(lowered), *(write(lowered, target("sim", 0)) for write in targets.DIALECTS.values())]

    plain = sources(kernel)
    kernel.__name__ = kernel.__doc__ = kernel.__module__ = AWKWARD
    assert sources(kernel) == plain
    assert sources(load(f"def kernelé(i数, α):\n    {AWKWARD!r}\n    α[i数] = 1").kernelé) == plain


# Words of C, of CUDA, of the templates, of the launcher and of the interpreter.
NAMES = "int __shared__ blockIdx TP_CHECK linux function args out in0 enclosing _towpath_ _towpath_kernel _ 数"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_name_in_every_role(either_way, load, name):
    module = load(f"""
        class Settings: {name} = 3
        {name} = 5
        def by_default(a, *, {name}=7): return a * {name}
        def as_local(a):
            {name} = a + 1
            return {name}
        def closed({name}): return lambda: {name}
        def named():
            def {name}(a): return 2 * a
            return {name}
        closure, helper = closed(11), named()
        def kernel(i, x):
            x[i] = Settings.{name} + {name} * by_default(i) + by_default(2, {name}=i) + as_local(closure()) + helper(i)
    """)
    lowered = lower(module.kernel, (tp.zeros(2),), [True], None, True, _array_type).kernel
    assert targets.gpu_source(lowered, target("sim", 0)).isascii()
    assert run(module.kernel) == as_in_python(module.kernel)


def test_private_names_in_a_class_mean_what_they_do_to_python(either_way, load):
    module = load("""
        __scale, _Model__scale = 100, 2
        class _Model:
            def __init__(self): self.__rate = 3
            def make(self):
                __offset = 5
                def __helper(__a, *, __b=7): return __a + __b
                def kernel(i, __x):
                    __sum = __helper(__offset) + __scale * self.__rate
                    __x[i] = __sum + i
                return kernel
    """)
    kernel = module._Model().make()
    assert run(kernel) == as_in_python(kernel) == [18, 19]


def test_names_that_python_turns_into_keywords(either_way, load):
    bold_if = "\U0001d422\U0001d41f"
    module = load(f"""
        class Settings: {bold_if} = 3
        def make():
            {bold_if} = 4
            def kernel(i, x): x[i] = Settings.{bold_if} * {bold_if}
            return kernel
    """)
    assert run(module.make()) == [12, 12]
