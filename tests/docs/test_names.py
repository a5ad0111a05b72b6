"""Every name, option, default and link in the user's pages exists, and every parameter and option is in them."""

import ast
import builtins
import inspect
import re
import shlex
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gpu_kmeans
from gpu_kmeans import plot
from gpu_kmeans.cli import program
from tests.docs.pages import ALL_PAGES, REFERENCE, ROOT, USER_PAGES, blocks, inline_tokens, name, spans, tokens

ESTIMATORS = {
    "kmeans.md": gpu_kmeans.KMeans,
    "bisecting.md": gpu_kmeans.BisectingKMeans,
    "minibatch.md": gpu_kmeans.MiniBatchKMeans,
    "balanced.md": gpu_kmeans.BalancedKMeans,
}
# Other libraries' names, and the columns that the pages take as examples.
FOREIGN = {
    *("client.scatter", "persist()", "spark.driver.maxResultSize", "RandomState", "Python.h"),
    *('numpy.load(path)["centers"]', "scipy.io.mmread(path).tocsr()", "CUPY_TF32"),
    *("StandardScaler", "column_1", "created_at", "cluster_2", "distance_2"),
    *("TMPDIR", "AWS_", "AWS_ENDPOINT_URL", "FSSPEC_S3_ANON=true", "GOOGLE_APPLICATION_CREDENTIALS"),
}
FILE_NAME = re.compile(r"[\w/]+\.(csv|hdf5|h5|npy|npz|parquet|png|xlsx)(:\w+)?")
OWN_PAGES = [page for page in USER_PAGES if page.name != "docker.md"]  # That one has Docker's names and options.
SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in Path(gpu_kmeans.__file__).parent.rglob("*.py"))


def options_of(command):
    return {
        option
        for parameter in command.params
        for option in (*parameter.opts, *parameter.secondary_opts)
        if option[0] == "-"
    }


OPTIONS = set().union(*map(options_of, program.commands.values()))


def skip_without_extras(page):
    if page.name == "distributed.md":
        pytest.importorskip("pyspark")


def spark_names():
    if find_spec("pyspark") is None:
        return []
    spark, stages = import_module("gpu_kmeans.spark"), import_module("gpu_kmeans.spark.ml")
    return [spark, spark.KMeansModel, stages, stages.KMeans, stages.KMeansModel]


@pytest.fixture(scope="module")
def public_names():
    """Exports, their parameters, the attributes of what they return, and the keys of those results."""
    X = np.random.default_rng(0).normal(size=(60, 2))
    models = [estimator(2).fit(X) for estimator in ESTIMATORS.values()]
    result, choice = gpu_kmeans.segment(X, 2, scale=True), gpu_kmeans.choose_k(X, [2])
    owners = [gpu_kmeans, plot, *spark_names(), *models, models[1].tree_, choice]
    owners += [result, result.model, result.model.features_, result.prepared.table]
    drift = gpu_kmeans.predict_table(result.model, X).drift
    owners += [result.profile(), drift]
    owners += [gpu_kmeans.ProductQuantizer(2, 2).fit(X), gpu_kmeans.ResidualQuantizer(2, 2, balanced=True).fit(X)]
    names = {
        "gpu_kmeans",
        *drift.to_dict(),
        *dir(builtins),
        *result.summary(),
        *choice.to_dict(),
        *models[0].history_[0],
    }
    for owner in owners:
        for attribute in dir(owner):
            if not attribute.startswith("_"):
                names.add(attribute)
                value = getattr(owner, attribute, None)
                if callable(value) and str(getattr(value, "__module__", "")).startswith("gpu_kmeans"):
                    names.update(inspect.signature(value).parameters)
    return names


def names_in(code):
    """The functions, attributes and keywords of an expression. Its arguments may be the reader's own variables."""
    try:
        (tree,) = ast.parse(code).body
    except (SyntaxError, ValueError):  # not one statement
        return
    if isinstance(tree, ast.Assign):
        yield ast.unparse(tree.targets[0])
    elif isinstance(tree, ast.Expr) and isinstance(tree.value, ast.Name) and re.search("[_A-Z]", code[1:]):
        yield code
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.keyword):
            yield node.arg
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            yield node.func.id


@pytest.mark.parametrize("page", OWN_PAGES, ids=name)
def test_names_exist(page, public_names):
    skip_without_extras(page)
    for code in set(spans(page)) - FOREIGN:
        if re.fullmatch(r"gpu_kmeans(\.\w+)+", code):
            module, _, attribute = code.rpartition(".")
            assert hasattr(import_module(module), attribute), code
        elif re.fullmatch(r"[A-Z]+(_[A-Z]+)+", code):
            assert f'"{code}"' in SOURCE, f"nothing reads the variable {code}"
        elif "-" not in code and not FILE_NAME.fullmatch(code):  # neither a command nor a file
            assert set(names_in(code)) <= public_names, code


@pytest.mark.parametrize("page", OWN_PAGES, ids=name)
def test_options_exist(page):
    for code in spans(page):
        if code.startswith("-"):
            assert code.split()[0] in OPTIONS | {"--help"}


@pytest.mark.parametrize("page", USER_PAGES, ids=name)
def test_commands_take_their_options(page):
    code = "\n".join([*spans(page), *(code for _, code in blocks(page))]).replace("\\\n", "")
    for command, arguments in re.findall(r"(?<!-t )\bgpu-kmeans ([a-z][\w-]*)([^&#\n]*)", code):
        given = {word for word in shlex.split(arguments) if word.startswith("-")}
        assert given <= options_of(program.commands[command])


@pytest.mark.parametrize("page", USER_PAGES, ids=name)
def test_imports_work(page):
    skip_without_extras(page)
    for _, code in blocks(page):
        for module, names in re.findall(r"^from (gpu_kmeans\S*) import ([\w, ]+)", code, re.MULTILINE):
            for imported in names.split(","):
                assert hasattr(import_module(module), imported.strip())


@pytest.mark.parametrize(("page", "estimator"), ESTIMATORS.items())
def test_defaults_are_the_estimators(page, estimator):
    text = (ROOT / "docs/reference" / page).read_text(encoding="utf-8")
    table = text.partition("| Parameter | Default |")[2].partition("\n\n")[0]
    documented = {
        key: ast.literal_eval(value) for key, value in re.findall(r"^\| `(\w+)` \| `(.+?)`", table, re.MULTILINE)
    }
    assert documented
    assert documented.items() <= estimator().get_params().items()


def test_the_reference_leaves_out_no_export_parameter_command_or_option():
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text(encoding="utf-8") for page in REFERENCE)))
    parameters = {parameter for estimator in ESTIMATORS.values() for parameter in estimator().get_params()}
    assert {*gpu_kmeans.__all__, *parameters, *program.commands, *OPTIONS} - words == set()


def anchors(page):
    """As GitHub makes them from headings."""
    parsed = tokens(page)
    headings = [parsed[at + 1].content for at, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ALL_PAGES, ids=name)
def test_links_lead_somewhere(page):
    links = [token.attrs.get("href") or token.attrs.get("src") for token in inline_tokens(page)]
    for link in links:
        if link and "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_pages_that_comments_name_exist():
    assert [path for path in re.findall(r"docs/[\w/-]+\.md", SOURCE) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/contributing/*.md")), ids=name)
def test_the_files_that_the_contributors_pages_name_exist(page):
    for code in spans(page):
        if re.fullmatch(r"[\w/]+(\.py|/)", code):
            found = [path for top in ("gpu_kmeans", "tests", "benchmarks") for path in (ROOT / top).rglob(code)]
            assert found or (ROOT / code).exists(), code
