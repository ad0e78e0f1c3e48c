import ast
import re
from pathlib import Path

import sagacity

ROOT = Path(__file__).parent.parent


def test_the_reference_shows_every_public_name():
    shown = set(re.findall(r"`@?(\w+)", (ROOT / "docs/reference.md").read_text()))

    assert set(sagacity.__all__) - shown == set()


def test_the_example_domains_use_the_public_names_alone():
    # A domain that needs an extra says so in the same words as the library.
    allowed = re.compile(r"sagacity(\.domains.*|\.extras)?")
    for path in [*ROOT.glob("sagacity/domains/**/*.py"), *ROOT.glob("examples/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("sagacity"):
                assert allowed.fullmatch(node.module), f"{path} imports {node.module}"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
