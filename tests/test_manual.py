"""The manual's examples and links work, and the public names are all there."""

import re
from importlib import import_module
from pathlib import Path

import click
import msgspec
import pytest
import yaml

from streams.cli import slotstream
from streams.engine import Engine
from streams.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_example_of_a_configuration_is_accepted():
    documents = [each for page in PAGES for text in blocks(page, "yaml") for each in yaml.safe_load_all(text)]
    examples = [
        each
        for each in documents
        if set(map(str, each)) & set(Settings.__struct_fields__) and "name" not in each
    ]

    assert len(examples) > 5
    for example in examples:
        Engine("manual", msgspec.convert(example, Settings), "shadow")


def test_the_python_example_runs_and_the_names_beside_it_exist():
    page = ROOT / "docs" / "python.md"
    exec(blocks(page, "python")[0], {})

    listed = re.findall(r"`(streams\.\w+)`: ([^|]*)\|", page.read_text())
    assert len(listed) > 5
    for package, names in listed:
        assert set(re.findall(r"`(\w+)`", names)) <= set(import_module(package).__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_flags_of_the_examples_exist(page):
    for line in re.findall(r"^slotstream (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        words = re.split(r" #| -- | \| ", line)[0].replace("[", " ").replace("]", " ").split()
        command = slotstream
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
            assert command, line
        flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if re.fullmatch(r"--?[a-z][\w.-]*", word)} <= flags, line
