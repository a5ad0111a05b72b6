"""`Profile`: the clusters of a table, for people, notebooks and programs."""

from __future__ import annotations

import html
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_kmeans.layout import aligned, shortened, table_width, wrapped
from gpu_kmeans.profiles.columns import WHOLE, CategoricalColumn, NumericColumn
from gpu_kmeans.profiles.examples import Example
from gpu_kmeans.tables.table import distinct_names
from gpu_kmeans.text import counted, printable

# A cluster's mean must lie this many standard deviations from the table's for a column to set it apart.
LEAST_EFFECT = 0.25
MOST_TRAITS = 3
# With the lines that a command prints first, these fill a screen.
_SCREEN_LINES, _SCREEN_CLUSTERS = 36, 20
_MOST_CUT_PAGES = 2  # Where some columns must go anyway, more tables only push the first off the screen.
_NOTEBOOK_CLUSTERS, _NOTEBOOK_COLUMNS, _NOTEBOOK_TEXT = 60, 30, 200
_LONGEST_ID, _LONGEST_HEADING = 38, 48
_TRAITS_TITLE = "What sets each cluster apart, with the whole table in brackets:"


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """What `Segmentation.profile` gives. Print it, or show it in a notebook.

    Attributes
    ----------
    sizes : ndarray of shape (n_clusters,)
        The rows in each cluster.
    columns : list
        Each column's means or shares by cluster: the described columns, then the clustered ones but for embeddings.
    examples : list of list of Example
        Each cluster's rows nearest to its centre, with their `row` from 0, `distance`, `id` and `text`.
    """

    sizes: np.ndarray
    columns: list[NumericColumn | CategoricalColumn]
    examples: list[list[Example]]

    def traits(self, cluster: int) -> list[str]:
        """Say what sets a cluster apart.

        Parameters
        ----------
        cluster : int
            Its number.

        Returns
        -------
        traits : list of str
            Up to three columns in words, the most telling first, with the whole table's figure in brackets.
        """
        effects = self._effects[:, cluster]
        # Described columns are in plain view already, so they serve only where the clustered ones are an embedding.
        skips_described = not all(column.described for column in self.columns)
        found: dict[object, tuple[int, str]] = {}
        for position in np.argsort(-np.abs(effects).round(6), kind="stable").tolist():
            if abs(effects[position]) < LEAST_EFFECT:
                break
            if skips_described and self.columns[position].described:
                continue
            key, words = self.columns[position].trait(cluster, effects[position])
            # Of columns that say the same thing, the first in the table is usually the one that the others follow.
            if key in found or len(found) < MOST_TRAITS:
                found[key] = min(found.get(key, (position, words)), (position, words))
        return [words for _, words in found.values()]

    def to_dict(self) -> dict[str, Any]:
        """Give the profile as plain values, ready for JSON.

        Returns
        -------
        profile : dict
            `clusters`, a list with each one's `size`, `share`, `columns`, `traits` and `examples`, and `all`, with the
            first three for the whole table.
        """
        sizes = self._all_sizes.tolist()

        def figures(row: int) -> dict[str, Any]:
            columns = {column.name: column.plain(row) for column in self.columns}
            return {"size": sizes[row], "share": sizes[row] / sizes[WHOLE], "columns": columns}

        clusters = [
            figures(cluster) | {"traits": self.traits(cluster), "examples": [each._asdict() for each in examples]}
            for cluster, examples in enumerate(self.examples)
        ]
        return {"clusters": clusters, "all": figures(WHOLE)}

    def to_arrow(self) -> pa.Table:
        """Give the profile as an Arrow table, whose `to_pandas()` makes a DataFrame.

        Returns
        -------
        table : pyarrow.Table
            A row for each cluster, and a last one whose `cluster` is "all".
        """
        clusters, sizes = range(len(self.sizes)), self._all_sizes
        fields: list[tuple[str, Any]] = [("cluster", [*map(str, clusters), "all"])]
        fields += [("size", sizes), ("share", sizes / sizes[WHOLE])]
        fields += [field for column in self.columns for field in column.fields().items()]
        fields.append(("traits", [*map(self.traits, clusters), []]))
        if any(self.examples):
            fields.append(("examples", [*([each._asdict() for each in own] for own in self.examples), []]))
        names, arrays = zip(*fields, strict=True)
        return pa.table(list(arrays), names=list(distinct_names(names)))

    def to_text(self, width: int | None = None, *, full: bool = True, rest: str = "") -> str:
        """Lay the profile out for a terminal.

        Parameters
        ----------
        width : int, optional
            By default, the terminal's.
        full : bool, default=True
            False cuts it to a screen, of the largest clusters and the most telling columns.
        rest : str, default=""
            Where the rest is, to follow the sentence that says what was cut.

        Returns
        -------
        text : str
            Tables of the columns, and then each cluster's traits and examples.
        """
        width, k = width or shutil.get_terminal_size().columns, len(self.sizes)
        clusters = largest(self.sizes, k if full else _SCREEN_CLUSTERS)
        pages = self._pages(self.columns, clusters, width)
        page_lines = len(clusters) + 3
        details = {cluster: self._details(cluster, width) for cluster in clusters}
        details = {cluster: lines for cluster, lines in details.items() if lines}
        n_detailed = len(details)
        if not full:
            room = _SCREEN_LINES - page_lines * bool(pages)
            while sum(map(len, details.values())) > room and len(details) > 1:
                del details[min(reversed(details), key=self.sizes.__getitem__)]
            n_pages = 1 + max(0, room - sum(map(len, details.values()))) // page_lines
            if len(pages) > n_pages:
                pages = self._pages(self._most_telling(), clusters, width)[: min(n_pages, _MOST_CUT_PAGES)]

        lead = self._lead(clusters)
        # Sizes are shown once, which leaves more room on the later pages.
        blocks = [aligned([*(lead[:1] if number else lead), *page]) for number, page in enumerate(pages)]
        if details:
            title = wrapped(_TRAITS_TITLE, width) if self.columns else []
            blocks.append([*title, *(line for lines in details.values() for line in lines)])
        cuts = self._cuts(len(clusters) if pages else len(details), sum(map(len, pages)))
        if pages and len(details) < n_detailed:
            cuts.append(f"details of the largest {len(details)}")
        if cuts:
            blocks.append(wrapped(f"This is a part: {'; '.join(cuts)}. {rest}", width))
        return "\n\n".join("\n".join(block) for block in blocks)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return self.to_text(full=False, rest="print() shows it all.")

    def _repr_html_(self) -> str:
        clusters = largest(self.sizes, _NOTEBOOK_CLUSTERS)
        shown = self.columns if len(self.columns) <= _NOTEBOOK_COLUMNS else self._most_telling()[:_NOTEBOOK_COLUMNS]
        columns = [[[cell] for cell in column] for column in self._lead(clusters)]
        if self.columns:
            columns.append([["what sets it apart (whole table)"], *map(self.traits, clusters), []])
        columns += [[[cell] for cell in _cells(column, clusters)] for column in shown]
        if any(self.examples):
            texts = ([_example(each, 0, _NOTEBOOK_TEXT) for each in self.examples[cluster]] for cluster in clusters)
            columns.append([["examples"], *texts, []])
        heading, *rows = zip(*columns, strict=True)
        body = "".join(_html_row("td", row) for row in rows)
        cuts = self._cuts(len(clusters), len(shown))
        note = f"<p>This is a part: {'; '.join(cuts)}. to_arrow() has it all.</p>" if cuts else ""
        # The class keeps Jupyter from reading users' dollar signs as mathematics.
        table = f'<table class="tex2jax_ignore"><thead>{_html_row("th", heading)}</thead><tbody>{body}</tbody></table>'
        return table + note

    @cached_property
    def _effects(self) -> np.ndarray:
        """(n_columns, n_clusters + 1)."""
        return np.reshape([column.effects for column in self.columns], (len(self.columns), len(self.sizes) + 1))

    @cached_property
    def _id_width(self) -> int:
        return min(_LONGEST_ID, max(len(example.name) for examples in self.examples for example in examples))

    @property
    def _all_sizes(self) -> np.ndarray:
        return np.append(self.sizes, self.sizes.sum())

    def _most_telling(self) -> list[NumericColumn | CategoricalColumn]:
        """The described columns, and then the others by the share of their variance that lies between clusters."""
        between = (np.square(self._effects[:, :WHOLE]) * self.sizes).sum(axis=1)
        described = np.array([column.described for column in self.columns])
        return [self.columns[position] for position in np.argsort(-np.where(described, np.inf, between), kind="stable")]

    def _lead(self, clusters: Sequence[int]) -> list[list[str]]:
        sizes = self._all_sizes[[*clusters, WHOLE]]
        return [
            ["cluster", *map(str, clusters), "all"],
            ["size", *(f"{size:,}" for size in sizes)],
            ["share", *(f"{size / sizes[WHOLE]:.1%}" for size in sizes)],
        ]

    def _pages(
        self, columns: Iterable[NumericColumn | CategoricalColumn], clusters: Sequence[int], width: int
    ) -> list[list[list[str]]]:
        """The columns' cells, shared out among tables that fit the width."""
        lead = self._lead(clusters)
        pages: list[list[list[str]]] = []
        for column in columns:
            cells = _cells(column, clusters)
            if not pages or table_width([*(lead if len(pages) == 1 else lead[:1]), *pages[-1], cells]) > width:
                pages.append([])
            pages[-1].append(cells)
        return pages

    def _details(self, cluster: int, width: int) -> list[str]:
        """A cluster's traits, or its size where no table gives it, and then its examples."""
        size, examples = self.sizes[cluster], self.examples[cluster]
        number = f"{cluster:>{len(str(len(self.sizes) - 1))}}  "
        if not self.columns:
            lines = [f"Cluster {cluster}: {counted(size, 'row')} ({size / self.sizes.sum():.1%})"]
        elif len(self.sizes) == 1 and not examples:
            return []
        else:
            traits = self.traits(cluster) or ["close to the whole table in every column" if size else "no rows"]
            lines = _packed(number, traits, width)
        indent = " " * (len(number) + 2 if self.columns else 2)
        return lines + [indent + _example(example, self._id_width, width - len(indent)) for example in examples]

    def _cuts(self, n_clusters: int, n_columns: int) -> list[str]:
        k = len(self.sizes)
        cuts = [f"the largest {n_clusters} of {k:,} clusters"] if n_clusters < k else []
        return cuts + ([f"{n_columns} of {len(self.columns):,} columns"] if n_columns < len(self.columns) else [])


def largest(sizes: np.ndarray, count: int) -> list[int]:
    """The numbers of the largest clusters, ascending."""
    return sorted(np.argsort(-sizes, kind="stable")[:count].tolist())


def _cells(column: NumericColumn | CategoricalColumn, clusters: Sequence[int]) -> list[str]:
    return [shortened(column.heading, _LONGEST_HEADING), *map(column.cell, [*clusters, WHOLE])]


def _packed(number: str, traits: Sequence[str], width: int) -> list[str]:
    """Traits after a cluster's number, with a line broken inside one only if it is longer than a line."""
    lines = [printable(traits[0])]
    for trait in map(printable, traits[1:]):
        lines[-1] += ";"
        if table_width([[f"{number}{lines[-1]} {trait};"]]) <= width:
            lines[-1] += f" {trait}"
        else:
            lines.append(trait)
    first, *others = (piece for line in lines for piece in wrapped(line, width - len(number)))
    return [number + first, *(" " * len(number) + line for line in others)]


def _example(example: Example, id_width: int, width: int) -> str:
    text = " ".join((example.text or "")[: 4 * width].split())
    return shortened(f"{shortened(example.name, _LONGEST_ID):{id_width}}  {text}".rstrip(), width)


def _html_row(tag: str, cells: Iterable[Sequence[str]]) -> str:
    """Each cell is a list of lines."""
    texts = ("<br>".join(map(html.escape, lines)) for lines in cells)
    style = "text-align: left; vertical-align: top; white-space: nowrap"
    return "<tr>" + "".join(f'<{tag} style="{style}">{text}</{tag}>' for text in texts) + "</tr>"
