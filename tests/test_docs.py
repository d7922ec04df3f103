import re
from pathlib import Path

import pytest

from tests.helpers import rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUERIES = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/store.md").read_text(encoding="utf-8"), re.S)


def test_the_documented_queries_find_rows(finished, cli):
    cli("enqueue", "--target", "a", "--source", "b", "--way", 3, "--way", 20)  # for an infeasible job
    assert len(QUERIES) >= 4
    assert [query for query in QUERIES if not rows(finished, query)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
