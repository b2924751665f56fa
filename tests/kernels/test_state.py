"""The stored form of kernels. Saved models and stored kernels depend on every literal here, so none may change."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import scalegk as sk
from scalegk.genotypes.markers import Markers
from scalegk.genotypes.views import GenotypeView
from scalegk.kernels import state
from scalegk.kernels.base import Kernel
from scalegk.kernels.linear import Additive
from scalegk.kernels.recipe import STORED_AS, learned
from scalegk.kernels.state import restore, state_of, stored_fields, stored_kinds
from scalegk.kernels.transmitted_dominance import transmitted_part
from tests import builders

GENOMIC = "chromosome variants annotation exclude maf call_rate missing view sex_linked?"
WEIGHTED = f"{GENOMIC} weights marker_weights"
RADIAL = f"{WEIGHTED} similarity coding spread"

# The fields of each kind, in their order. One with a question mark is left out at its default.
STORED_NAMES = {
    "additive": f"{WEIGHTED} scale",
    "binary_diffusion": f"{GENOMIC} similarity theta step spread",
    "blend": f"{WEIGHTED} scale tree pedigree",
    "diffusion": f"{GENOMIC} similarity theta normalised spread",
    "digenic": f"{WEIGHTED} scale",
    "dominance": f"{WEIGHTED} scale passed_on",
    "iid": "",
    "ar1": "rho",
    "Term": "kernel of by on degree cov",
    "WithinGroup": "chromosome variants annotation exclude maf call_rate missing view sex_linked? weights "
    "marker_weights of_kind column mean_codes scale",
    "environment": "similarity file h content spread rows values column",
    "epistasis": f"{GENOMIC} scale",
    "exponential": f"{RADIAL} h",
    "gaussian": f"{RADIAL} h",
    "ibs": f"{WEIGHTED} scale",
    "imported": "file additive pairwise? location stamp witnesses witnessed",
    "matern": f"{RADIAL} h nu",
    "nystrom": f"{GENOMIC} centroids h spread chosen",
    "omics": "similarity file h content spread location basis",
    "pedigree": "tree groups? group_count?",
    "pedigree_dominance": "tree",
    "polynomial": f"{GENOMIC} degree c centred scale",
    "rbf": f"{GENOMIC} centroids h spread chosen",
    "single_step": f"{WEIGHTED} scale tree groups? group_count? pedigree matched genotyped offset",
    "t": f"{RADIAL} nu markers",
    "vanraden2": f"{WEIGHTED} scale",
    "vitezica": f"{WEIGHTED} scale",
    "weighted_ibs": f"{WEIGHTED} scale",
    "wright_fisher": f"{GENOMIC} symmetry concentration fixed_total",
    "Product": "parts unit scale",
    "Distance": "between",
    "_Heterozygotes": "between",
    "_Rows": "content distance",
    "PassedOn": "dominance",
    "Codes": "coding view weights",
    "View": "kept seed as_called? diploid?",
    "Pedigree": "ids by_id parents variances diagonal",
    "SexLinked": "contig sex",
    "Linkage": "mean heterozygosity members cores correlations loadings eigenvalues spikes segments samples",
}

# The first digits of the keys of kernels that `fitted_kernels` fits, each followed by those of its ingredients.
KEYS = {
    "additive": ["0de6b1078fb7"],
    "dominance": ["f6977871502d"],
    "vanraden2:maf=0.2,missing=sample": ["efa5491e5a4d"],
    "gaussian:h=2,coding=dominance": ["217997c1515a", "084a98862158"],
    "t": ["a0b4e554a1f5", "2dd4ecb2611a"],
    "diffusion:theta=3,normalised=false": ["d227c8ecf5f7", "d22f659440c3", "a9e10cbcf046", "5f8763ff1f30"],
    "nystrom:centroids=5": ["5e7ca7faa062"],
    "blend": ["d11f606d7e6c"],
    "rescaled(additive*ibs:chromosome=1)": ["e4611aff93ef", "0de6b1078fb7", "be2a4267e4a2"],
}
KEY_OF_TRANSMITTED_DOMINANCE = "1bcf98a74f0b"


def with_arrays(stored, model):
    """Return a state from a model's attributes, with the arrays that it names."""
    if isinstance(stored, list):
        return [with_arrays(part, model) for part in stored]
    if not isinstance(stored, dict):
        return stored
    if "array" in stored:
        return model[stored["array"]].values
    return {name: with_arrays(part, model) for name, part in stored.items()}


@pytest.fixture(scope="module")
def fitted_kernels(tmp_path_factory):
    """Fit the kernels of `KEYS`, and read them back from the model."""
    rows = builders.pedigree(30)
    ds = builders.dataset(builders.gene_drop(rows, 60), prefix="p", y=np.arange(30.0) % 7)
    ds = sk.add_pedigree(ds, builders.write_pedigree(tmp_path_factory.mktemp("state") / "pedigree.csv", rows))
    variances = dict.fromkeys([*KEYS, "residual"], 0.3)
    model = sk.fit(ds, traits="y", kernels=list(KEYS), variances=variances, reliability="none")
    return {term["name"]: restore(with_arrays(term["state"], model)) for term in model.attrs["kernels"]}


def test_the_stored_names_of_every_kind():
    names = {}
    for kind_name, kind in stored_kinds().items():
        names[kind_name] = " ".join(f"{item.name}?" if item.optional else item.name for item in stored_fields(kind))
    assert names == STORED_NAMES


@pytest.mark.parametrize("spec", KEYS)
def test_the_keys_of_fitted_kernels(spec, fitted_kernels):
    kernel = fitted_kernels[spec]
    ingredients = [ingredient for ingredient in kernel.ingredients if ingredient is not kernel]
    assert [part.key[:12] for part in (kernel, *ingredients)] == KEYS[spec]


def test_the_key_of_the_transmitted_part_of_dominance(fitted_kernels):
    part = transmitted_part(fitted_kernels["dominance"], Markers(np.ones(60), 2))
    assert part.key[:12] == KEY_OF_TRANSMITTED_DOMINANCE


def test_an_optional_field_is_stored_only_when_it_is_used():
    assert state_of(GenotypeView(seed=3)) == {"kind": "View", "kept": None, "seed": 3}
    assert state_of(GenotypeView(diploid=True)) == {"kind": "View", "kept": None, "seed": None, "diploid": True}


@pytest.fixture
def scratch_registry(monkeypatch):
    """Let a test define kernels that other tests do not see."""
    monkeypatch.setattr(state, "_KIND_NAMES", dict(state._KIND_NAMES))


def test_python_names_play_no_part(scratch_registry):
    @dataclass(frozen=True, kw_only=True)
    class Before(Kernel):
        stored_as = "example"
        old_name: float = learned(stored_as="number")

    @dataclass(frozen=True, kw_only=True)
    class After(Kernel):
        stored_as = "example"
        new_name: float = learned(stored_as="number")

    assert state_of(Before(old_name=2.0)) == {"kind": "example", "number": 2.0}
    assert Before(old_name=2.0).key == After(new_name=2.0).key
    assert restore(state_of(Before(old_name=2.0))).new_name == 2.0


def test_nothing_is_stored_without_a_name_of_its_own(scratch_registry):
    @dataclass(frozen=True, kw_only=True)
    class WithPlainField(Kernel):
        stored_as = "plain"
        number: float = 0.0

    @dataclass(frozen=True, kw_only=True)
    class WithOneNameTwice(Kernel):
        stored_as = "twice"
        first: float = learned(stored_as="number")
        second: float = field(default=0.0, metadata={STORED_AS: "number"})

    class WithInheritedName(Additive):
        pass

    with pytest.raises(TypeError, match="field number of WithPlainField has no stored name"):
        state_of(WithPlainField())
    with pytest.raises(TypeError, match="stored name 'number', which is taken"):
        state_of(WithOneNameTwice())
    with pytest.raises(TypeError, match="class WithInheritedName has no stored name"):
        state_of(WithInheritedName())
    with pytest.raises(TypeError, match="stored_as"):
        learned(0.0)
