import re
from pathlib import Path

import pytest
from helpers import command

from daskclust.jobs.jobfile import read_job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        command("generate", "out/example.zarr", "--rows=5000", "--clusters=12")
    exec("\n".join(blocks(page, "python")), {})
    for job in blocks(page, "yaml"):
        (tmp_path / "job.yaml").write_text(job)
        assert read_job(tmp_path / "job.yaml").model.algorithm
    links = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
