"""What the manual names exists: its links, its config keys, its commands and their options."""

import re
import runpy

import pytest
import typer

from helpers import ROOT
from smoothrl.cli.main import app

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", ROOT / "deploy" / "README.md"]


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert set(re.findall(r"\((docs/[\w-]+\.md)\)", index)) == set(map(name_of, MANUAL[1:]))


def test_each_page_that_the_source_names_exists():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("examples/*/*.*"), *ROOT.glob("deploy/*")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_each_config_key_in_the_manual_exists():
    fields = runpy.run_path(str(ROOT / "docs" / "reference.py"))["fields"]
    keys = [key for key, _ in fields()]
    sections = "|".join({key.partition(".")[0] for key in keys})
    text = "\n".join(page.read_text() for page in MANUAL)
    named = set(re.findall(rf"[` ]((?:{sections})\.(?!json|py|sbatch)[a-z_.]*[a-z])[`=:]", text))

    def exists(name):
        """It may be a section of keys, or an entry under a key such as `model.kwargs`."""
        return any(f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.") for key in keys)

    assert len(named) > 100
    assert [name for name in named if not exists(name)] == []


def test_each_command_in_the_manual_takes_its_options():
    commands = typer.main.get_command(app).commands
    text = "\n".join(page.read_text() for page in MANUAL)
    calls = re.findall(r"(?m)(?:^|`)smoothrl ([a-z]+) ([^`#\n]+)", text)
    unknown = []
    for name, arguments in calls:
        if name not in commands:  # the project's name, at the start of a sentence
            continue
        command = commands[name]
        if hasattr(command, "commands"):
            command = command.commands[arguments.split()[0]]
        options = {option for parameter in command.params for option in parameter.opts}
        given = re.findall(r"(?<!\S)--[a-z-]+", arguments)
        unknown += [f"{name} {option}" for option in given if option not in options]
    assert len(calls) > 50
    assert unknown == []
