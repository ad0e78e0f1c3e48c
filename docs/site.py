"""MkDocs hooks that add the repository's top-level pages to the site, and adapt their links."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
TOP_LEVEL = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
TOP_LEVEL["CONTRIBUTING.md"] = "contributing.md"
LINK = re.compile(r"\[((?:`[^`]*`|[^\]`])*)\]\((?!https?:)([\w./-]+)(#[^)]*)?\)")
FENCED = re.compile(r"(^```.*?^```$)", re.M | re.S)


def on_files(files, config):
    for source, page in TOP_LEVEL.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, page, **_):
    folder = "" if page.file.src_uri in TOP_LEVEL.values() else "docs"

    def relinked(link):
        text, target, anchor = link[1], link[2], link[3] or ""
        path = posixpath.normpath(posixpath.join(folder, target))
        if path in TOP_LEVEL or path.startswith("docs/") or not (ROOT / path).exists():
            return f"[{text}]({TOP_LEVEL.get(path, path.removeprefix('docs/'))}{anchor})"
        # The site has no source files, so say where to find this one in the repository.
        return text if path in text else f"{text} (`{path}`)"

    parts = FENCED.split(markdown)
    return "".join(each if each.startswith("```") else LINK.sub(relinked, each) for each in parts)
