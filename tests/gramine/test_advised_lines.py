"""Advised lines, applied to a template as the HTML report says, pass gramine-manifest."""

import pytest
import tomli

from sgxprof.manifests.manifest import Manifest

from .. import rig
from ..browsing import CLIPBOARD, FORMATS, copied


@pytest.mark.parametrize(
    ("source", "example", "actions"),
    [
        (FORMATS / "2/probe_c", "small_writes", {"replace"}),
        (FORMATS / "1/malloc_arena", "malloc_arenas", {"add"}),
    ],
    ids=["replace", "add"],
)
def test_the_edited_template_is_accepted(
    cli, open_page, release, tmp_path, source, example, actions
):
    lines = (rig.ROOT / f"examples/{example}/{example}.manifest.template").read_text().splitlines()
    cli("explain", source, "-o", "out.html")
    page = open_page("out.html", **CLIPBOARD)
    edits = page.locator(".edit:visible").all()
    assert actions <= {edit.get_attribute("data-action") for edit in edits}
    for edit in edits:
        new_line = copied(page, edit)
        old_lines = edit.locator("code").all_text_contents()
        if old_lines and old_lines[0] in lines:
            lines[lines.index(old_lines[0])] = new_line
        else:
            lines.append(new_line)

    # The files that the template trusts exist only once the example is built, so their list goes.
    text = "\n".join(lines) + "\n"
    start = text.index("sgx.trusted_files = [")
    (tmp_path / "app.template").write_text(text[:start] + text[text.index("\n]", start) + 2 :])
    command = ["gramine-manifest", "app.template", "app.manifest"]
    release.run(command, cwd=tmp_path, emulated=False, check=True)

    manifest = Manifest(tomli.loads((tmp_path / "app.manifest").read_text()))
    for advice in cli("explain", source, "--format=json").json["advice"]:
        assert {key: manifest.find(key) for key in advice["set"]} == advice["set"]
