"""The GRMs of GCTA, PLINK, LDAK and TASSEL, in every shape that they write."""

import gzip
import shutil
import subprocess
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import scalegk as sk
from scalegk.formats.kernels.matrices import open_matrix
from tests import builders


def lines(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()


def pairs(matrix):
    return list(zip(*np.tril_indices(len(matrix)), strict=True))


WRITERS = {
    "list.grm": lambda k: lines((i + 1, j + 1, 100, k[i, j]) for i, j in pairs(k)),
    "list.grm.gz": lambda k: gzip.compress(lines((j + 1, i + 1, "1e2", k[i, j]) for i, j in pairs(k)[::-1])),
    "sparse.grm.sp": lambda k: lines((i, j, k[i, j]) for i, j in pairs(k) if k[i, j] or i == j),
    "square.grm.raw": lines,
    "triangle.rel": lambda k: lines(row[: i + 1] for i, row in enumerate(k)),
    "square0.rel.gz": lambda k: gzip.compress(lines(np.tril(k))),
    "triangle4.rel.bin": lambda k: k[np.tril_indices(len(k))].astype("<f4").tobytes(),
    "triangle8.rel.bin": lambda k: k[np.tril_indices(len(k))].tobytes(),
    "square4.rel.bin": lambda k: k.astype("<f4").tobytes(),
    "square08.rel.bin": lambda k: np.tril(k).tobytes(),
    "tassel.txt": lambda k: b"##Matrix_Type=IBS\n%d\n" % len(k) + lines((f"s{i}", *row) for i, row in enumerate(k)),
}


def write(folder, name, matrix):
    (folder / name).write_bytes(WRITERS[name](matrix))
    (folder / f"{'.'.join(name.split('.')[:2])}.id").write_bytes(lines(("f", f"s{i}") for i in range(len(matrix))))
    return folder / name


def entries_of(path):
    opened = open_matrix(str(path))
    places = np.arange(len(opened.names[0]))
    return opened.names[0].tolist(), opened.entries(places[:, None], places)


def symmetric(size, seed):
    values = np.random.default_rng(seed).integers(-2, 3, (size, size)) / 8
    return values + values.T + np.eye(size)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=6)
@given(st.integers(2, 9), st.integers(0, 99))
def test_every_shape_gives_the_matrix(name, tmp_path_factory, size, seed):
    ids, entries = entries_of(write(tmp_path_factory.getbasetemp(), name, symmetric(size, seed)))
    assert ids == builders.ids(size).tolist()
    assert_allclose(entries, symmetric(size, seed))


@pytest.mark.parametrize("name", WRITERS)
@given(st.floats(0, 1), st.integers(0, 6), st.sampled_from([b"", b"\n", b"\t", b"nan", b"-", b"9e99", b"\xff", b"\0"]))
def test_a_cut_file_is_refused_and_a_mangled_one_gives_no_other_error(name, tmp_path_factory, share, length, piece):
    path = write(tmp_path_factory.getbasetemp(), name, symmetric(5, 0))
    content = path.read_bytes()
    place = int(share * (len(content) - 9))
    path.write_bytes(content[:place] + piece + content[place + length :])
    with suppress(sk.InputError):
        entries_of(path)
    if "rel.bin" not in name:  # One may be cut to the very size of another shape.
        path.write_bytes(content[:place])
        with pytest.raises(sk.InputError):
            entries_of(path)


@pytest.mark.parametrize(
    ("row", "cause"),
    [("4 1 9 0.5", "row 7, has no pair"), ("1 2 9 7", "gives another value"), ("1 2 9 x", "row 7, column 4: 'x'")],
)
def test_a_faulty_pair_is_named(row, cause, tmp_path):
    path = write(tmp_path, "list.grm", symmetric(3, 0))
    path.write_text(path.read_text() + row)
    with pytest.raises(sk.InputError, match=cause):
        entries_of(path)


@pytest.mark.parametrize("index", [True, False])
def test_a_table_may_have_its_ids_last_and_remarks(index, tmp_path):
    names = builders.ids(4)
    table = pd.DataFrame(symmetric(4, 0), columns=names).assign(remarks=["", "twin", "", ""], id=names)
    table.to_csv(tmp_path / "k.csv", index=index)
    for source in (table, tmp_path / "k.csv"):
        assert_allclose(sk.open_kernel(source)["kernel"].sel(samples_0=names, samples_1=names), symmetric(4, 0))


def test_text_beyond_the_budget_is_refused_unread(tmp_path):
    path = write(tmp_path, "triangle.rel", np.eye(2))
    (tmp_path / "triangle.rel.id").write_bytes(lines([k] for k in range(10_000)))
    with sk.Runtime(memory="500MB").activate(), pytest.raises(sk.ResourceError, match=r"10,000 samples.*\.grm\.bin"):
        entries_of(path)


@pytest.mark.skipif(not shutil.which("plink2"), reason="PLINK 2 is not installed")
def test_plinks_own_files(tmp_path):
    x = builders.dosages(60, 50)
    x = x[:, x.std(axis=0) > 0]
    mean = x.mean(axis=0)
    z = (x - mean) / np.sqrt(mean * (1 - mean / 2))
    bed = builders.write_bed(tmp_path / "x.bed", x)
    jobs = {"--make-grm-list id-header": ".grm", "--make-rel square0": ".rel", "--make-rel bin": ".rel.bin"}
    for options, ending in jobs.items():
        command = [
            "plink2",
            "--bfile",
            bed.with_suffix(""),
            *options.split(),
            "--memory",
            "640",
            "--out",
            tmp_path / "k",
        ]
        subprocess.run(command, check=True, capture_output=True)
        assert_allclose(entries_of(tmp_path / f"k{ending}")[1], z @ z.T / z.shape[1], atol=1e-5)


def test_a_grm_from_pairwise_calls_is_fitted_as_it_is(tmp_path, caplog):
    x = builders.dosages(70, 40)
    x = x[:, x.std(axis=0) > 0]
    y = builders.trait(x, {"additive": 1})
    called = np.random.default_rng(0).random(x.shape) > 0.03
    z = called * (x - x.mean(axis=0)) / x.std(axis=0)
    grm = z @ z.T / (1.0 * called @ called.T)
    assert np.linalg.eigvalsh(grm)[0] < -0.02
    ds = builders.dataset(x, y=y)
    model = sk.fit(ds, traits="y", kernels=sk.kernels.imported(write(tmp_path, "list.grm", grm)))
    assert "slightly indefinite" in caplog.text

    def covariance(variances):
        return variances[0] * grm + variances[1] * np.eye(70)

    def likelihood(variances):
        inverse = np.linalg.inv(covariance(variances))
        projected = inverse @ (y - inverse.sum(axis=0) @ y / inverse.sum())
        return np.linalg.slogdet(inverse)[1] - np.log(inverse.sum()) - y @ projected, projected

    variances = model["variance"].values[0]
    peak, projected = likelihood(variances)
    assert all(likelihood(variances * (1 + step))[0] < peak for step in np.vstack([np.eye(2), -np.eye(2)]) / 1000)
    assert_allclose(model["genetic_value"][0], variances[0] * grm @ projected, atol=1e-8)

    table = pd.DataFrame(grm, builders.ids(70), builders.ids(70))
    with pytest.raises(sk.InputError, match="pairwise=true"):
        sk.fit(ds, traits="y", kernels=sk.kernels.imported(table))
    assert_allclose(sk.fit(ds, traits="y", kernels=sk.kernels.imported(table, pairwise=True))["variance"][0], variances)
    grm[3, 9] = grm[9, 3] = 2.5
    with pytest.raises(sk.InputError, match=r"is indefinite.*'s3'"):
        sk.fit(ds, traits="y", kernels=sk.kernels.imported(write(tmp_path, "triangle.rel", grm)))
