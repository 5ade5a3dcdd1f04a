"""The manual, the guide and the shipped example say what the program does."""

import os
import re
import subprocess

import pytest

from sgxprof.analyzers.causes import CAUSES
from sgxprof.tools.reports import guide

from .. import rig

PAGES = [
    rig.ROOT / "README.md",
    *sorted(rig.ROOT.glob("docs/*.md")),
    rig.ROOT / "examples/README.md",
    rig.ROOT / "CHANGELOG.md",
]
EXAMPLE = rig.ROOT / "examples/python_scoring/recording"
GUIDES = [
    "walkthrough",
    "slow-job",
    "servers",
    "hang",
    "out-of-memory",
    "no-sgx",
    "ci",
    "monitoring",
]


@pytest.mark.parametrize(
    ("name", "text"),
    [("causes", guide.causes_page()), ("glossary", guide.glossary_page())],
    ids=["causes", "glossary"],
)
def test_the_guides_pages_are_current(name, text):
    path = rig.ROOT / f"docs/{name}.md"
    if os.environ.get("SGXPROF_GOLDEN") == "update":
        path.write_text(text)
    assert path.read_text() == text


def test_the_guide_has_every_cause(cli):
    assert guide.guide().causes.keys() == {cause.id for cause in CAUSES}
    assert "MALLOC_ARENA_MAX" in cli("guide", "malloc_arena").out
    assert cli("guide", "ocalls").out.split()[0] == "OCALL:"
    assert "EPC:" in cli("guide").out
    assert cli("guide", "nothing").status == 2


def test_a_report_leads_to_the_guide(cli):
    (command,) = re.findall(r"sgxprof (guide .*)", cli("explain", EXAMPLE).out)
    assert cli(*command.split()).out.count("What helps") == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    readme = (rig.ROOT / "README.md").read_text()
    assert [page for page in rig.ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def assert_page_quotes(page, output, block=0):
    """Check that each line of the page's block of text, but for "...", is part of the output."""
    printed = " ".join(output.split())
    quoted = re.findall(r"```text\n(.*?)```", (rig.ROOT / page).read_text(), re.DOTALL)[block]
    lines = [" ".join(line.split()) for line in quoted.splitlines() if line.strip(" .")]
    assert lines
    assert [line for line in lines if line not in printed] == []


@pytest.mark.parametrize(
    ("page", "recording"),
    [
        ("README.md", "examples/python_scoring/recording"),
        ("docs/walkthrough.md", "examples/python_scoring/recording"),
        ("docs/servers.md", "tests/formats/2/probe_server"),
        ("docs/requests.md", "tests/formats/2/requests"),
        ("docs/hang.md", "tests/formats/2/probe_hang"),
        ("docs/prove.md", "tests/formats/2/prove"),
        ("docs/no-sgx.md", "tests/formats/2/native"),
    ],
)
def test_quoted_output_is_what_explain_prints(cli, page, recording):
    assert_page_quotes(page, cli("explain", rig.ROOT / recording).out)


def test_the_guide_to_memory_quotes_an_imported_log(cli):
    log = rig.ROOT / "tests/samples/pastes/out-of-memory-unsaid/run.log"
    template = rig.ROOT / "examples/malloc_arenas/malloc_arenas.manifest.template"
    assert cli("import", "-o", "imported", log, template).status == 0
    assert_page_quotes("docs/out-of-memory.md", cli("explain", "imported").out, block=-1)


@pytest.mark.parametrize("guide_name", GUIDES)
def test_a_guide_names_only_options_that_exist(cli, guide_name):
    page = (rig.ROOT / f"docs/{guide_name}.md").read_text()
    commands = re.findall(r"(?:^ +|`|sudo )sgxprof (\w+)([^`|\n]*)", page, re.MULTILINE)
    assert commands
    for command, arguments in commands:
        described = cli(command, "--help")
        assert described.status == 0
        # What follows "--", and what is quoted, are the options of other programs.
        own_arguments = re.sub(r"'[^']*'", "", arguments).partition(" -- ")[0]
        option = r"(?<![\w-])--?[a-z][\w-]*"
        assert set(re.findall(option, own_arguments)) <= set(re.findall(option, described.out))


def test_the_readme_links_every_command(cli):
    commands = re.findall(r"^    (\w+) ", cli("--help").out, re.MULTILINE)
    assert "record" in commands
    readme = (rig.ROOT / "README.md").read_text()
    assert [command for command in commands if f"[{command}](docs/" not in readme] == []


def test_advice_counts_each_ocall_once(cli):
    result = cli("explain", EXAMPLE, "--format=json").json
    assert {"kind": "pwrite", "count": 10_000} in result["ocalls_by_kind"]
    assert "; 10,000 pwrite OCALLs" in result["advice"][0]["evidence"]


@pytest.mark.parametrize(("words", "offered"), [("ex", "explain"), ("explain --format ht", "html")])
def test_bash_completes(cli, words, offered):
    script = subprocess.check_output([rig.SGXPROF, "--completion", "bash"], text=True)
    script += f"""
    COMP_WORDS=(sgxprof {words}); COMP_CWORD={len(words.split())}
    $(complete -p sgxprof | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash"], input=script, text=True).split() == [offered]


@pytest.mark.parametrize(
    ("recording", "said", "unsaid"),
    [
        (EXAMPLE, ["With Gramine", "<dfn>PAL"], ["HeapMaxSize"]),
        (rig.ROOT / "tests/formats/2/sdk", ["StackMaxSize"], ["Gramine", "PAL", "manifest"]),
    ],
    ids=["gramine", "sdk"],
)
def test_a_page_speaks_of_its_own_runtime(cli, recording, said, unsaid):
    page = cli("explain", recording, "--format=html").out
    assert [word for word in said + unsaid if word in page] == said
