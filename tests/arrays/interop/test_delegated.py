"""Products, sorting, sets, linalg and fft beside NumPy. Each case is an expression in `xp`, which is either one."""

import numpy as np
import pytest
from support.common import needs_gpu

import towpath as tp

NAN = float("nan")


def operands():
    random = np.random.default_rng(0)

    def real(*shape):
        return random.standard_normal(shape)

    def complex_(*shape):
        return real(*shape) + 1j * real(*shape)

    def definite(x):
        return x @ x.conj().mT + np.eye(x.shape[-1])

    return {
        **{"v": real(4), "w": real(5), "a": real(4, 4), "m": real(5, 4), "s": real(3, 4, 4), "t": real(2, 1, 5, 4)},
        **{"cv": complex_(4), "c": complex_(4, 4), "cm": complex_(5, 4), "cs": complex_(3, 4, 4)},
        **{"p": definite(real(4, 4)), "cp": definite(complex_(3, 4, 4)), "big": definite(complex_(2, 40, 40))},
        **{"f": real(4, 4).astype("f4"), "cf": complex_(4, 6).astype("c8"), "long": real(3000)},
        **{"i": random.integers(-4, 5, (4, 4)), "i8": random.integers(-99, 99, (3, 4, 4), "i1")},
        **{"u": np.array([2**64 - 1, 0, 2**64 - 2, 0], "u8"), "b": real(4, 4) > 0.5},
        "ties": random.integers(0, 3, (40, 3)),
        "odd": np.array([1, NAN, -0.0, -np.inf, 0.0, -NAN, 1, -0.0, np.inf, -2]),
        "singular": np.array([[1.0, 2], [2, 4]]),
        "none": np.empty((0, 4)),
        "ordered": np.array([-1, 0, 0, 2, 2, 2, NAN, NAN]),
    }


OPERANDS = operands()

# These compile next to nothing, so they run on every device.
DELEGATED = """
m @ a
m.T @ m
a.T @ a.T
m[::-1, ::-1] @ a[:, ::2]
m @ v
w @ m
s @ s
s @ a
a @ s
v @ s
s @ v
t @ s.mT
s[::-1] @ xp.broadcast_to(v, (3, 4, 4))
m[:, :1] @ m[:1]
m[:1] @ m.T[:, 1:2]
cm @ c
cs @ cs
f @ f
i @ i.T
i8 @ i8
i8[0] @ i8
b @ b
none @ a
none.T @ none
s[:, :, :0] @ s[:, :0]
xp.dot(m, a)
xp.inner(m, a)
xp.matrix_transpose(s)
xp.tensordot(s, s[0], 2)
xp.einsum("ij,kj->ki", m, a)
xp.einsum("...ij,...jk", s, s)
xp.einsum("ij,jk,kl", m, a, a)
xp.einsum(m, [0, 1], a, [1, 2], [2, 0])
xp.sort(long)
xp.sort(m)
xp.sort(s[::-1], axis=1)
xp.sort(odd, stable=True)
xp.sort(odd.reshape(2, 5), stable=True)
xp.sort(f, axis=None)
xp.sort(cm, axis=0)
xp.sort(b)
xp.sort(u)
xp.sort(none)
xp.argsort(odd, stable=True)
xp.argsort(ties, axis=0, stable=True)
xp.argsort(ties[:, 1], kind="stable")
xp.argsort(b, stable=True)
xp.argsort(cv)
xp.argsort(m[:, :1])
xp.searchsorted(ordered, odd)
xp.searchsorted(ordered[::2], odd.reshape(2, 5), side="right")
xp.searchsorted(v[:0], m)
la.solve(a, v)
la.solve(a.T, m.T)
la.solve(s, v)
la.solve(a, s)
la.solve(cs, c)
la.solve(f, f[0])
la.solve(a, none.T)
la.inv(a[::-1])
la.inv(c.T)
la.inv(cs)
la.inv(a[:0, :0])
la.cholesky(p)
la.cholesky(cp)
la.cholesky(cp[0], upper=True)
la.det(a)
la.det(cs)
la.det(singular)
la.det(s[:, :0, :0])
la.slogdet(s)
la.slogdet(c)
la.slogdet(singular)
la.svdvals(cm)
la.svdvals(t)
la.svdvals(big)
la.svd(f, compute_uv=False)
la.svd(none)
la.qr(none.T, mode="complete")
la.eigvalsh(a)
la.eigvalsh(s, UPLO="U")
la.eigvalsh(big)
la.matrix_power(a, 5)
la.matrix_power(s, -2)
la.matrix_power(i, 3)
la.matmul(m, v)
la.tensordot(m, a, axes=1)
fft.fft(cv)
fft.fft(cm, axis=0, norm="ortho")
fft.fft(cf, n=3, norm="forward")
fft.fft(cm[:, :1])
fft.fft(cs[:0])
fft.ifft(cs[::-1, :, ::-1])
fft.ifft(cf, norm="forward")
fft.rfft(long[1:])
fft.rfft(f, axis=0)
fft.rfft(m[:, :1])
fft.irfft(cv)
fft.irfft(cf, n=7, norm="ortho")
fft.irfft(cm, n=1)
fft.fft2(cs)
fft.ifft2(cf, s=(3, 5))
fft.fftn(cs)
fft.fftn(cs.reshape(3, 2, 2, 4))
fft.fftn(cs, axes=(0, 0, 2))
fft.ifftn(cs, axes=(2, 0), norm="ortho")
fft.rfft2(m)
fft.rfft2(m[:, :1])
fft.rfftn(t)
fft.rfftn(s, s=(3, -1), axes=(2, 0))
fft.irfft2(cm)
fft.irfftn(cs, s=(2, 4, 5), axes=(0, 1, 2), norm="forward")
"""

# These are partly or wholly fused. A few run on sim too, and are marked with a comment.
FUSED = """
v @ v  # sim
i8[0, 0] @ i8[0, 1]
b[0] @ b[1]
i @ f
m @ [1, 2, 3, 4]
xp.dot(2.0, m)
xp.dot(t, s)
xp.vdot(cv, c[0])
xp.vdot(c, a.reshape(2, 8))
xp.vecdot(cm, cv)
xp.vecdot(m, w, axis=0)
xp.inner(v, v)
xp.outer(m, v)
xp.kron(m, v)
xp.kron(i, s)
xp.cross(m[:, :3], v[1:])
xp.cross(i[:3], a[1:], axis=0)
xp.trace(t, 1, 3, 2)
xp.trace(i8)
xp.tensordot(m, v, 0)
xp.tensordot(a, a)
xp.tensordot(s, t, ((1,), (-1,)))
xp.einsum("ii", a)
xp.einsum("iij->ji", s.T)
xp.einsum("i,j", v, w)
xp.einsum("ij,ij->i", c, a)
xp.einsum("j,ij->i", v, m)
xp.einsum("ij,jk->", i8[0], i8[1])
xp.einsum("ij,ij", b, b)
xp.einsum("ij,jk", m[:, :1], a)
xp.einsum("...j,...kj->k...", t[:, :, :3], s)
xp.einsum("Ba,a,", m, v, 2.0, optimize=True)
xp.einsum("ij->j", i8[0], dtype="i8")
xp.argsort(v[0])
xp.searchsorted(ordered, 2)
xp.searchsorted(v, i, sorter=xp.argsort(v))
xp.isin(i, [1, 2, 4])  # sim
xp.isin(odd, odd[:3], invert=True)
xp.isin(a, none)
xp.isin(3, i)
xp.isin(u, 2**64 - 1)
xp.unique(odd)
xp.unique(i, return_counts=True)
xp.unique(odd, True, True, True)
xp.unique(ties, True, True, True, axis=0)
xp.unique(b, axis=1)
xp.unique_all(odd)
xp.unique_all(ties)
xp.unique_all(none)
xp.unique_all(v[0])
xp.unique_counts(b)
xp.unique_inverse(c)
xp.sort(xp.unique_values(i))
la.solve(i, f)
la.det(i)
la.pinv(cm)
la.pinv(singular)
la.pinv(s, rtol=xp.asarray([0.0, 0.5, 0.9]))
la.pinv(none)
la.pinv(c, hermitian=True)
la.svd(s, compute_uv=False, hermitian=True)
la.matrix_rank(xp.tril(xp.ones((3, 3)), -2), hermitian=True)
la.lstsq(m, w)
la.lstsq(cm, m)
la.lstsq(m.T, v)
la.lstsq(singular, v[:2])
la.matrix_rank(singular)
la.matrix_rank(s, tol=1.0)
la.matrix_rank(s, rtol=0.5)
la.matrix_rank(v)
la.matrix_power(i8, 0)
la.matrix_power(a, 1)
la.cond(m)
la.cond(s, -2)
la.cond(cs, 1)
la.cond(singular, "fro")
la.norm(cs)
la.norm(i, axis=0)
la.norm(f, 1)
la.norm(m, -np.inf, keepdims=True)
la.norm(s, 2, (2, 0), True)
la.norm(cv, 3)
la.vector_norm(cf, ord=0, axis=1)
la.vector_norm(s, ord=np.inf, axis=(0, 2), keepdims=True)
la.vector_norm(v, ord=-1)
la.vector_norm(none)
la.matrix_norm(cs)
la.matrix_norm(t, ord="nuc")
la.matrix_norm(m, ord=-2)
la.cross(s[..., :3], v[:3])
la.diagonal(t, offset=-2)
la.trace(s, offset=1, dtype="c16")
la.outer(cv, w)
la.vecdot(s, v)
la.matrix_transpose(t)
fft.fft(i, n=7)
fft.fft(f)
fft.rfft(i8, n=9, axis=1)
fft.irfft(m, n=12)
fft.hfft(cv)
fft.hfft(cf, n=5, norm="forward")
fft.ihfft(m, axis=0)
fft.ihfft(f, norm="ortho")
fft.fftn(m, s=(8, 3), axes=(0, 1))
fft.fftfreq(7, 0.1)
fft.fftfreq(8)
fft.rfftfreq(7, d=2)
fft.fftshift(m)
fft.ifftshift(m, axes=0)
"""

REFUSED = """
m @ m
v @ w
s @ s[:2]
xp.matmul(v[0], v)
xp.matmul(m, a, out=a)
xp.matmul(a, a, out=i)
xp.matmul(a, a, out=xp.broadcast_to(v, (4, 4)))
xp.dot(m, w)
xp.vdot(v, w)
xp.vecdot(m, m[:, :1])
xp.inner(v, w)
xp.tensordot(m, m, 1)
xp.cross(v, v)
xp.trace(v)
xp.matrix_transpose(v)
xp.einsum("ij,jk", m, m)
xp.einsum("ii", m)
xp.einsum("i", m)
xp.einsum("ij->k", m)
xp.einsum("ij->ii", m)
xp.einsum("...j->j", m)
xp.einsum("i1", m)
xp.einsum("i,j", v)
xp.sort(m, axis=2)
xp.sort(m, kind="bogus")
xp.searchsorted(m, v)
xp.searchsorted(v, v, side="middle")
xp.searchsorted(v, v, sorter=v)
la.solve(m, w)
la.solve(a, w)
la.solve(singular, v[:2])
la.solve(xp.broadcast_to(singular, (2, 2, 2)), v[:2])
la.inv(singular)
la.inv(singular[None])
la.inv(v)
la.cholesky(a)
la.cholesky(s)
la.det(m)
la.eig(odd[:4].reshape(2, 2))
la.svd(odd[:4].reshape(2, 2))
la.eigh(a, UPLO="X")
la.qr(m, mode="bogus")
la.lstsq(m, v)
la.matrix_power(singular, -1)
la.matrix_power(a, 0.5)
la.norm(s, 2)
la.norm(v, "fro")
la.norm(m, 3)
la.cond(m, 1)
la.outer(m, v)
fft.fft(v, n=0)
fft.fft(v, axis=1)
fft.fft(v, norm="bogus")
fft.rfft(cv)
fft.irfft(cv[:1])
fft.fftn(m, s=(2,), axes=(0, 1))
fft.fftfreq(2.5)
"""


def lines(text):
    return text.strip().splitlines()


def names(expression, xp):
    used = compile(expression, "case", "eval").co_names
    arrays = {name: xp.asarray(values.copy()) for name, values in OPERANDS.items() if name in used}
    return {"xp": xp, "la": xp.linalg, "fft": xp.fft, "np": np, **arrays}


def assert_same(got, expected):
    if isinstance(expected, tuple):
        assert getattr(got, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
        return
    assert got.device == tp.device()
    got, expected = tp.to_numpy(got), np.asarray(expected)
    if expected.dtype.kind in "fc":
        tolerance = 1e-4 if expected.dtype.char in "fF" else 1e-10
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def check(expression):
    ours = names(expression, tp)
    assert_same(eval(expression, ours), eval(expression, names(expression, np)))
    for name in ours.keys() & OPERANDS.keys():
        np.testing.assert_array_equal(tp.to_numpy(ours[name]), OPERANDS[name], "an operand was overwritten")


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=needs_gpu)])
def real_device(request):
    tp.init(request.param)


@pytest.mark.parametrize("expression", lines(DELEGATED) + [line for line in lines(FUSED) if "# sim" in line])
def test_equals_numpy(device, expression):
    check(expression)


@pytest.mark.parametrize("expression", [line for line in lines(FUSED) if "# sim" not in line])
def test_equals_numpy_where_fused(real_device, expression):
    check(expression)


@pytest.mark.parametrize("expression", lines(REFUSED))
def test_raises_what_numpy_does(device, expression):
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        eval(expression, names(expression, np))
    public = next(base for base in expected.type.__mro__ if "._" not in base.__module__)
    with pytest.raises(public):
        eval(expression, names(expression, tp))


def factored(function, name, **options):
    """The operand and its factors in NumPy, once they are seen to be laid out as NumPy's are."""
    x = OPERANDS[name]
    got = [tp.to_numpy(factor) for factor in getattr(tp.linalg, function)(tp.asarray(x), **options)]
    for mine, theirs in zip(got, getattr(np.linalg, function)(x, **options), strict=True):
        assert mine.shape == theirs.shape
        assert mine.dtype == (np.result_type(theirs, 1j) if function == "eig" else theirs.dtype)
    return x, *got


def assert_close(got, expected):
    np.testing.assert_allclose(got, np.broadcast_to(expected, got.shape), atol=1e-4 if got.dtype.char in "fF" else 1e-9)


def assert_orthonormal(columns):
    assert_close(columns.conj().mT @ columns, np.eye(columns.shape[-1]))


@pytest.mark.parametrize("mode", ["reduced", "complete"])
@pytest.mark.parametrize("name", ["m", "cf", "t", "cs"])
def test_qr_gives_the_matrix_back(device, name, mode):
    x, q, r = factored("qr", name, mode=mode)
    assert_close(q @ r, x)
    assert_orthonormal(q)
    assert not np.tril(r, -1).any()
    assert_close(tp.to_numpy(tp.linalg.qr(tp.asarray(x), "r")), r[..., : min(x.shape[-2:]), :])


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("name", ["cm", "cf", "t", "cs", "big"])
def test_svd_gives_the_matrix_back(device, name, full):
    x, u, s, vh = factored("svd", name, full_matrices=full)
    assert_close(u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :], x)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)


@pytest.mark.parametrize(
    "case", ["eig a", "eig f", "eig p", "eig s", "eig c", "eig cs", "eigh p", "eigh cp", "eigh big"]
)
def test_eigenvectors_are_only_scaled(device, case):
    x, values, vectors = factored(*case.split())
    assert_close(x @ vectors, vectors * values[..., None, :])
    assert_close(np.linalg.norm(vectors, axis=-2), 1)
    alone = tp.to_numpy(tp.linalg.eigvals(tp.asarray(x)))
    assert_close(np.sort(abs(alone)), np.sort(abs(values)))


def test_eigh_ignores_the_other_triangle(device):
    x = np.where(np.tri(4, dtype=bool), OPERANDS["p"], NAN)
    assert_same(tp.linalg.eigvalsh(tp.asarray(x)), np.linalg.eigvalsh(OPERANDS["p"]))


@pytest.mark.parametrize("name", ["odd", "ties", "u", "b"])
def test_descending_is_stable_with_nan_last(real_device, name):
    x = OPERANDS[name].ravel()
    order = sorted(range(x.size), key=lambda at: (True, 0) if x[at] != x[at] else (False, -x[at].item()))
    assert tp.argsort(tp.asarray(x), descending=True).tolist() == order
    assert repr(tp.sort(tp.asarray(x), descending=True).tolist()) == repr(x[order].tolist())


def test_sort_keeps_zeros_of_both_signs_in_order(device):
    x = np.random.default_rng(0).choice([-0.0, 0.0, 1.0], 300)
    assert tp.to_numpy(tp.sort(tp.asarray(x))).tobytes() == np.sort(x, stable=True).tobytes()


@pytest.mark.parametrize("out", ["a", "a.T", "s[1]", "s[0]", "m[1:]", "f"])
def test_matmul_fills_any_out(device, out):
    def written(xp):
        scope = names(f"a, s, {out}", xp)
        target = eval(out, scope)
        assert xp.matmul(scope["a"], scope["s"][0], out=target) is target
        return target

    assert_same(written(tp), written(np))
