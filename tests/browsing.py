"""What the tests in a real browser share: the sizes of screens, and ways to read a page."""

import pytest

from . import rig

PYTHON = rig.ROOT / "examples/python_scoring/recording"
FORMATS = rig.ROOT / "tests/formats"
DESK = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 720}, "is_mobile": True, "has_touch": True}
CLIPBOARD = {"permissions": ["clipboard-read", "clipboard-write"]}
sizes = pytest.mark.parametrize("size", [DESK, PHONE], ids=["desk", "phone"])


def on_screen(page, selector):
    """Says whether an element's middle is in the window, with nothing over it."""
    return page.locator(selector).first.evaluate(
        """(element) => {
            const box = element.getBoundingClientRect();
            const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return top !== null && (top.contains(element) || element.contains(top));
        }"""
    )


def wholly_on_screen(page, selector):
    """Says whether all of an element is in the window."""
    box = page.locator(selector).first.bounding_box()
    window = page.viewport_size
    fits_across = box["x"] >= 0 and box["x"] + box["width"] <= window["width"]
    return fits_across and box["y"] >= 0 and box["y"] + box["height"] <= window["height"]


def copied(page, block):
    """Presses the Copy button in a part of the page, and returns what reaches the clipboard."""
    block.get_by_role("button", name="Copy").click()
    block.get_by_text("Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")
