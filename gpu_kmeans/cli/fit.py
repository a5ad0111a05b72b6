"""`gpu-kmeans fit`."""

from __future__ import annotations

import warnings
from typing import Any

import click

from gpu_kmeans.cli import options
from gpu_kmeans.cli.cluster import connected
from gpu_kmeans.cli.options import Keywords
from gpu_kmeans.cli.shard_order import files_argument
from gpu_kmeans.cli.signals import stoppable
from gpu_kmeans.cli.startup import import_lightly
from gpu_kmeans.files.paths import FilePath, as_path

# Spelled out, because importing the library's own lists would slow `--help`. A test keeps them equal.
ESTIMATORS = {
    "auto": "KMeans",
    "lloyd": "KMeans",
    "breathing": "KMeans",
    "shortlist": "KMeans",
    "balanced": "BalancedKMeans",
    "bisecting": "BisectingKMeans",
    "minibatch": "MiniBatchKMeans",
}
SEEDINGS = ("auto", "k-means++", "k-means||", "bisecting", "random", "uniform")
STRATEGIES = ("biggest_inertia", "largest_cluster", "best_gain")
_ON_ONE_MACHINE = ("shortlist", "balanced", "minibatch")
_SHELL_SAFE = {"parallel": "k-means||"}
# Whoever gives one of these is steering Lloyd's algorithm, and gets just that.
_LLOYD_OPTIONS = {"init", "n_init", "max_iter", "tol", "cost_tol"}

_OWN_OPTIONS = (
    click.Option(
        ["--init"],
        type=click.Choice([*SEEDINGS, *_SHELL_SAFE]),
        callback=lambda context, option, name: _SHELL_SAFE.get(name, name),
        metavar="NAME",
        help="The seeding: auto, k-means++, parallel (k-means||), bisecting, random or uniform.  [default: auto]",
    ),
    click.Option(
        ["--strategy", "bisecting_strategy"],
        type=click.Choice(STRATEGIES),
        help="For bisecting: which cluster to split next.  [default: biggest_inertia]",
    ),
    click.Option(
        ["--batch-size"], type=click.IntRange(1), metavar="N", help="For minibatch: rows a step.  [default: 1024]"
    ),
    click.Option(
        ["--size-min"],
        type=click.IntRange(0),
        metavar="N",
        help="For balanced: the fewest rows of a cluster. With neither bound, sizes differ by at most one.",
    ),
    click.Option(["--size-max"], type=click.IntRange(1), metavar="N", help="For balanced: the most rows of a cluster."),
    click.Option(
        ["--cost-tol"],
        type=click.FloatRange(0),
        metavar="X",
        help="For lloyd and breathing: stop when the SSE changes by less.",
    ),
    click.Option(
        ["--checkpoint"],
        metavar="DIR",
        help="Save progress in this folder, so that the same command goes on where it stopped. Not for minibatch "
        "or balanced.",
    ),
)


def _parse_k(context: click.Context, option: click.Parameter, text: str) -> int | str:
    if text != "auto" and not (text.isdecimal() and int(text) > 0):
        raise click.BadParameter(f"{text!r} is neither a number from 1 nor auto.")
    return text if text == "auto" else int(text)


@options.reading_options
@options.run_options
@options.search_options
@options.option_group("parameters", *_OWN_OPTIONS)
@options.reporting_options
@options.missing_option
@options.column_options
@click.command()
@files_argument
@click.option(
    "-k",
    "n_clusters",
    callback=_parse_k,
    required=True,
    metavar="K",
    help="The number of clusters, or auto for the best of 2 to 12, as choose-k finds it.",
)
@click.option(
    "--algorithm",
    type=click.Choice(list(ESTIMATORS)),
    default="auto",
    metavar="NAME",
    help="lloyd; breathing, which finds better clusters; shortlist, for thousands of them; balanced, which bounds "
    "their sizes; bisecting, which grows a tree; or minibatch, which learns from samples. "
    "auto is balanced if a size is given, and otherwise breathes unless the job is large.",
)
@options.out_option
@click.option(
    "--model", type=as_path, metavar="FILE", help="Save the model, with its columns and scaling, for predict."
)
@click.option("--plot", type=as_path, metavar="FILE", help="Draw the clusters: .png, .svg or .pdf.")
@click.option(
    "--plot-profile", type=as_path, metavar="FILE", help="Draw the clusters against the columns that tell them apart."
)
@options.scheduler_option
@options.full_option
@options.json_option
def fit(
    files: tuple[FilePath, ...],
    n_clusters: int | str,
    algorithm: str,
    out: FilePath | None,
    model: FilePath | None,
    plot: FilePath | None,
    plot_profile: FilePath | None,
    scheduler: str | None,
    full: bool,
    as_json: bool,
    reading: Keywords,
    preparing: Keywords,
    parameters: Keywords,
) -> None:
    """Cluster the rows of a table.

    FILE is delimited text, a workbook, JSON Lines, Parquet, Arrow, .npy, .npz, HDF5, safetensors, .fvecs, .bvecs,
    .fbin or .u8bin. FILE:NAME picks one of several arrays. Binary formats can come in shards, as several names, a
    folder or a glob, and need not fit in memory.
    """
    import_lightly()
    from gpu_kmeans.cli import report
    from gpu_kmeans.files.figures import check_figure_output
    from gpu_kmeans.files.paths import check_distinct, check_output
    from gpu_kmeans.segmentation import segment
    from gpu_kmeans.tables.writing import check_results_output

    if algorithm == "auto" and parameters.keys() & {"size_min", "size_max"}:
        algorithm = "balanced"
    estimator, show_progress = _estimator(algorithm, n_clusters, parameters), parameters["verbose"]
    if scheduler is not None and algorithm in _ON_ONE_MACHINE:
        raise click.UsageError(f"--scheduler does not go with --algorithm {algorithm}")
    if "weights" in preparing and algorithm == "balanced":
        raise click.UsageError("--weights does not go with --algorithm balanced, whose bounds count rows")
    options.check_needs_out(out, keep=preparing.get("keep"))
    inputs = report.inputs(files, parameters)
    check_distinct(out, model, plot, plot_profile)
    results = [] if out is None else check_results_output(out, inputs)
    for path, check in ((model, check_output), (plot, check_figure_output), (plot_profile, check_figure_output)):
        if path is not None:
            check(path, inputs)
    report.check_apart(files, *results, model, plot, plot_profile)
    if not as_json:
        warnings.filterwarnings("ignore", "No k stands out")  # the report says so
    with stoppable(parameters.get("checkpoint")), connected(scheduler) as client:
        table = report.read(files, reading, parameters)
        report.check_fits(out, table, preparing)
        result = segment(table, estimator, client=client, **preparing)
        report.write(model, result.save_model, show_progress)
        report.write(out, result.write, show_progress)
        report.write(plot, result.plot, show_progress)
        report.write(plot_profile, result.plot_profile, show_progress)
    if as_json:
        report.print_json(result.summary())
    else:
        report.print_columns(result.prepared)
        report.print_fit(result)
        report.print_profile(result, full)


def _estimator(algorithm: str, n_clusters: int | str, parameters: Keywords) -> Any:
    """The estimator for these options. One that it would ignore or refuse is a mistake, found before any reading."""
    import gpu_kmeans
    from gpu_kmeans.storage.checkpoint import saved_facts

    estimator = getattr(gpu_kmeans, ESTIMATORS[algorithm])(n_clusters)
    for option in _OWN_OPTIONS:
        if option.name in parameters and option.name not in estimator.get_params():
            raise click.UsageError(f"{option.opts[0]} does not go with --algorithm {algorithm}")
    estimator.set_params(**parameters)
    # A checkpoint says which algorithm its fit began with.
    begun = saved_facts(parameters["checkpoint"]) if "checkpoint" in parameters else {}
    steered = bool(_LLOYD_OPTIONS & parameters.keys()) or begun.get("algorithm") == repr("lloyd")
    if algorithm in ("breathing", "shortlist") or (algorithm == "auto" and not steered):
        estimator.set_params(algorithm=algorithm)
    offered = estimator._parameter_constraints["init"][0].options
    if estimator.init not in offered:
        choices = ", ".join(name for name in SEEDINGS if name in offered)
        raise click.UsageError(f"--init {estimator.init} does not go with --algorithm {algorithm}: choose {choices}")
    return estimator
