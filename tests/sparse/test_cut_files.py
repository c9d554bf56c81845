"""A Matrix Market file that is cut within its last number."""

import pytest

from towpath.sparse._files import read_matrix, text

VALUES = [1.25, -2.5e-3, 31.0, 4.75, 1234567890.125]


def written(form):
    entries = "\n".join(f"{at} {at} {value:{form}}" for at, value in enumerate(VALUES, 1))
    return f"%%MatrixMarket matrix coordinate real general\n% 1.5\n5 5 5\n{entries}"


@pytest.mark.parametrize("block_length", [text.BLOCK_LENGTH, 8])
@pytest.mark.parametrize("form", [".15e", ".12E", "20.6f"])
def test_no_cut_of_a_fixed_format_is_read(tmp_path, monkeypatch, form, block_length):
    monkeypatch.setattr(text, "BLOCK_LENGTH", block_length)
    whole, path = written(form), tmp_path / "a.mtx"
    for lost in range(1, len(whole.split()[-1]) + 1):
        path.write_text(whole[:-lost])
        with pytest.raises(ValueError, match="line 8"):
            read_matrix(path)
    path.write_text(whole)
    assert read_matrix(path).diagonal().tolist() == VALUES


@pytest.mark.parametrize("ending", ["\n", " ", "\n% the end"])
def test_a_short_last_number_that_has_an_end_is_read(tmp_path, ending):
    (path := tmp_path / "a.mtx").write_text(written(".15e").rpartition(" ")[0] + " 7" + ending)
    assert read_matrix(path).diagonal().tolist() == [*VALUES[:-1], 7]
