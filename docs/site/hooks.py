"""MkDocs hooks: they bring in the pages at the top of the checkout, and render the C headers."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
COMMENT = re.compile(r"/\*(.*?)\*/\n?", re.S)
#: Each finds the name that one kind of declaration gives.
NAMES = (
    r"^(?:GSTAGE_API|static inline) [^(]*?(\w+)\(",
    r"^(?:}|typedef (?:struct )?\w+) (\w+);",
    r"^#define (\w+) ",
    r"^enum {\s+(\w+)_",
)


def prose(comment: str) -> str:
    text = re.sub(r"^ \* ?", "", comment, flags=re.M).strip()
    return re.sub(r"(<gstage/\w+\.h>)", r"`\1`", text)


def render_header(path: str) -> Iterator[str]:
    """Blank lines divide a header into entries, each a declaration with the comment above it."""
    text = (ROOT / path).read_text()
    text = re.sub(r"^#ifdef __cplusplus.*?^#endif", "", text, flags=re.M | re.S)
    text = re.sub(r"^#(ifndef .*|define \w+|include .*|endif.*)$", "", text, flags=re.M)
    yield f"## `<{path.removeprefix('include/')}>`"
    for entry in re.split(r"\n{2,}(?! )", text.strip()):
        comment = COMMENT.match(entry)
        code = entry[comment.end() :] if comment else entry
        names = [name for pattern in NAMES for name in re.findall(pattern, code, re.M)]
        if code and not names:
            raise ValueError(f"{path}: cannot find the name in this declaration:\n{code}")
        if code:
            yield "### " + ", ".join(f"`{name}`" for name in names)
            yield f"```c\n{code}\n```"
        if comment:
            yield prose(comment[1])


def on_files(files: Any, config: Any) -> None:
    for page in ROOT.glob("*.md"):
        files.append(File.generated(config, page.name, abs_src_path=str(page)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the checkout. In the site, the top pages lie among the others."""
    if (ROOT / page.file.src_uri).exists():
        markdown = markdown.replace("](docs/", "](")
    markdown = re.sub(r"\]\(\.\./(?=[A-Z]+\.md)", "](", markdown)
    markdown = re.sub(r"\[([^]]+)\]\(LICENSE\)", r"\1", markdown)
    return re.sub(
        r"^::: (include/\S+)$", lambda m: "\n\n".join(render_header(m[1])), markdown, flags=re.M
    )
