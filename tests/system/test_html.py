"""Steps and variables in Jupyter."""

# ruff: noqa: F811

from html.parser import HTMLParser

import numpy as np
from commands import step_of  # noqa: F401

TEXT = "</td><i class='x'>a</i> &amp; $x$"


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.texts = set(), []
        self.source = shown._repr_html_()
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_it_says_what_the_index_has_and_text_stays_text(step_of):
    attributes = {(None, TEXT): TEXT, (TEXT, "units"): TEXT, (TEXT, "dims"): ["y", TEXT]}
    step = step_of({TEXT: np.arange(2.0**18).reshape(512, 512), "s": np.array(["a"])}, attributes)
    for page in (Page(step), Page(step[TEXT])):
        assert "i" not in page.tags and "$" not in page.source
        assert page.texts.count(TEXT) >= 3
        assert {"float64", f"(y: 512, {TEXT}: 512)", "262143", "131072", "2 MiB"} <= set(page.texts)
    assert step_of.reader.traffic.data_bytes == 0


def test_it_is_short_and_gives_way_once_the_step_is_left(step_of):
    step = step_of({f"v{n}": np.ones(1) for n in range(500)}, {(None, "long"): "x" * 10**6})
    page, variable = Page(step), step["v1"]
    assert "and 400 more" in page.texts and len(page.source) < 60_000
    step.finish()
    assert step._repr_html_() is None and variable._repr_html_() is None
