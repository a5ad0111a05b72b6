"""`gpu-kmeans quantize`."""

from __future__ import annotations

import click

from gpu_kmeans.cli import options
from gpu_kmeans.cli.options import Keywords
from gpu_kmeans.cli.startup import import_lightly
from gpu_kmeans.files.paths import FilePath, as_path


@options.run_options
@click.command()
@click.argument("image", type=as_path)
@click.argument("out", type=as_path)
@click.option("-k", "n_colors", type=click.IntRange(1, 256), default=64, metavar="K", help="The number of colours.")
@options.json_option
def quantize(image: FilePath, out: FilePath, n_colors: int, as_json: bool, parameters: Keywords) -> None:
    """Reduce a picture to k colours.

    Writes OUT as an indexed PNG and prints its palette.
    """
    import_lightly()
    from gpu_kmeans import palette
    from gpu_kmeans.cli import report
    from gpu_kmeans.files.images import check_png_output

    check_png_output(out, [image])
    result = palette.quantize(image, n_colors, **parameters)
    result.save(out)
    if as_json:
        width, height = result.image.size
        report.print_json(
            {"width": width, "height": height, "palette": result.palette.tolist(), "counts": result.counts.tolist()}
        )
    else:
        report.print_palette(result)
