"""The public functions that make kernels agree with their classes, and describe every parameter."""

import inspect
import re

import pytest

import scalegk as sk
from scalegk.kernels.base import KINDS, Kernel
from scalegk.kernels.term import TERM_KEYS

# These parameters have no default in the function, or None. The class has an empty value for "not set".
REQUIRED = {("imported", "file"), ("omics", "file"), ("environment", "column")}
NONE_FOR_NOT_SET = {("t", "nu"), ("omics", "h"), ("environment", "h")}

OTHER_VALUES = {
    "groups": 2.0,
    "additive": True,
    "pairwise": True,
    "annotation": "gene",
    "c": 0.5,
    "call_rate": 0.9,
    "centred": False,
    "centroids": 7,
    "chromosome": ("2",),
    "coding": "dominance",
    "column": "site",
    "concentration": 3.0,
    "degree": 3,
    "exclude": True,
    "file": "table.csv",
    "fixed_total": True,
    "h": 2.0,
    "maf": 0.1,
    "matched": False,
    "missing": "neighbours",
    "normalised": False,
    "nu": 2.5,
    "pedigree": 0.2,
    "rho": 0.4,
    "similarity": 0.5,
    "symmetry": "additive",
    "theta": 2.0,
    "variants": ("m1",),
    "weights": "weights.csv",
}

PUBLIC_FUNCTIONS = [*(getattr(sk.kernels, name) for name in KINDS), sk.kernels.parse, Kernel.on, Kernel.rescaled]


def required_arguments(name):
    return {parameter: "given" for kernel, parameter in REQUIRED if kernel == name}


def test_every_kernel_has_a_public_function():
    assert set(sk.kernels.__all__) == {*KINDS, "Kernel", "parse"}
    for name in KINDS:
        assert getattr(sk.kernels, name).__name__ == name


@pytest.mark.parametrize("name", KINDS)
def test_a_signature_has_the_parameters_and_defaults_of_its_class(name):
    expected = dict.fromkeys(TERM_KEYS) | KINDS[name].parameters()
    for parameter in expected:
        if (name, parameter) in REQUIRED:
            expected[parameter] = inspect.Parameter.empty
        if (name, parameter) in NONE_FOR_NOT_SET:
            expected[parameter] = None
    function = getattr(sk.kernels, name)
    signature = inspect.signature(function)
    assert {parameter.name: parameter.default for parameter in signature.parameters.values()} == expected
    assert function(**required_arguments(name)) == KINDS[name](**required_arguments(name))


@pytest.mark.parametrize("name", KINDS)
def test_every_argument_reaches_the_kernel(name):
    for parameter in KINDS[name].parameters():
        arguments = required_arguments(name) | {parameter: OTHER_VALUES[parameter]}
        assert getattr(getattr(sk.kernels, name)(**arguments), parameter) == OTHER_VALUES[parameter]


def test_the_keys_of_a_term_give_its_spec():
    term = sk.kernels.gaussian(h=2, of=["id", "dam"], on="days", degree=2, cov="diag")
    assert term == sk.kernels.parse("gaussian:h=2,of=id+dam,on=days,degree=2,cov=diag")


def test_on_takes_the_choice_of_markers():
    choice = {parameter: OTHER_VALUES[parameter] for parameter in KINDS["additive"].parameters()}
    assert list(inspect.signature(Kernel.on).parameters) == ["self", *choice]
    assert sk.kernels.additive().on(**choice) == sk.kernels.additive(**choice)
    assert sk.kernels.additive(maf=0.3).on(maf=0.1) == sk.kernels.additive(maf=0.3)
    assert sk.kernels.pedigree().on(**choice) == sk.kernels.pedigree()


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS, ids=lambda function: function.__name__)
def test_a_docstring_describes_each_parameter(function):
    docstring = inspect.getdoc(function)
    parameters_section = docstring.partition("Parameters\n----------\n")[2].partition("Returns\n-------\n")[0]
    described = re.findall(r"\w+", " ".join(re.findall(r"^\S.*", parameters_section, re.MULTILINE)))
    assert described == [name for name in inspect.signature(function).parameters if name != "self"]
    assert "Returns\n-------\n" in docstring
    assert "Examples\n--------\n" in docstring


@pytest.mark.parametrize("name", KINDS)
def test_a_wrong_keyword_is_named_with_its_function(name):
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword argument 'scale'"):
        getattr(sk.kernels, name)(scale=2, **required_arguments(name))


def test_a_wrong_keyword_of_on_is_named():
    with pytest.raises(TypeError, match=r"Kernel.on\(\) got an unexpected keyword argument 'h'"):
        sk.kernels.gaussian().on(h=2)
