"""The Markdown pages, parsed."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
GUIDE = sorted(ROOT.glob("docs/guide/*.md"))
REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))
USER_PAGES = [ROOT / "README.md", *GUIDE, *REFERENCE]
ALL_PAGES = sorted([ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")])


def name(page):
    return page.relative_to(ROOT).as_posix()


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def inline_tokens(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(page):
    """The language and code of each fenced block, in order."""
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def spans(page):
    """The code in running text and tables."""
    return [token.content for token in inline_tokens(page) if token.type == "code_inline"]
