"""The names that the manual shows: where they are found, and the docstrings that notebook users read with `?`."""

import doctest
import inspect
import re
from importlib import import_module

import pytest

import gpu_kmeans

PUBLIC = {
    "": gpu_kmeans.__all__,
    ".estimators.choosing": ["KChoice"],
    ".example": ["write_example"],
    ".palette": ["Quantization"],
    ".plot": ["choice_of_k", "clusters", "convergence", "dendrogram", "profile", "save"],
    ".profiles.profile": ["Profile"],
    ".segmentation": ["Segmentation", "choose_k_table", "predict_table", "segment"],
    ".spark": ["KMeansModel", "train"],
}
RESULTS = ("KChoice", "Profile", "Quantization", "Segmentation")  # users read these, and do not make them


@pytest.fixture(params=[f"{module}.{name}" for module, names in PUBLIC.items() for name in names])
def public(request):
    module, _, name = f"gpu_kmeans{request.param}".rpartition(".")
    if module.endswith("spark"):
        pytest.importorskip("pyspark")
    return getattr(import_module(module), name)


def own_members(cls):
    """The public methods and properties that this package defines, not those that scikit-learn adds."""
    for name, member in inspect.getmembers(cls):
        function = getattr(member, "fget", member)
        is_ours = str(getattr(function, "__module__", "")).startswith("gpu_kmeans")
        if is_ours and inspect.isroutine(function) and not name.startswith("_"):
            yield function


def described_parameters(function):
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2]
    headings = re.findall(r"^[\w*][\w*, ]*(?= :|$)", re.split(r"\n\n.*\n-{3,}\n", section)[0], re.MULTILINE)
    return {name.strip("* ") for heading in headings for name in heading.split(",")}


def test_every_parameter_is_described(public):
    for function in [public, *(own_members(public) if inspect.isclass(public) else ())]:
        assert function.__doc__, function
        if function.__name__ not in RESULTS:
            assert described_parameters(function) == set(inspect.signature(function).parameters) - {"self"}, function


def test_the_examples_give_what_they_show(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in doctest.DocTestFinder().find(public, globs={}):
        assert not doctest.DocTestRunner().run(example).failed


@pytest.mark.parametrize("name", ["SlowPathWarning", "describe_backend"])
def test_the_backends_names_stay_where_the_manual_has_them(name):
    assert getattr(import_module("gpu_kmeans.backends.select"), name).__doc__
