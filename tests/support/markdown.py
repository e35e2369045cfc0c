"""Markdown as a site reads it."""

from markdown_it import MarkdownIt

_PARSER = MarkdownIt("gfm-like")  # with tables, raw HTML and links made of bare addresses


def tokens(markdown):
    return [part for token in _PARSER.parse(markdown) for part in (token, *(token.children or ()))]


def texts(markdown):
    """What a reader sees of each paragraph, heading and cell."""
    inline = (token for token in _PARSER.parse(markdown) if token.type == "inline")
    return ["".join(child.content for child in token.children) for token in inline]


def structure(markdown):
    return [token.type for token in tokens(markdown) if token.type not in ("text", "code_inline")]


def headings(markdown):
    found = tokens(markdown)
    return [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
