"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).resolve().parents[2]
INLINE_LINK = r"\]\(\s*<?([^\s)>]+)"
LINK_DEFINITION = r"^\[[^\]]+\]:\s*<?([^\s>]+)"


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, hyphens for spaces, and a number after each repeat."""
    seen = Counter()
    for heading in re.findall(r"^#+ +(.*?) *$", prose(page), re.MULTILINE):
        text = re.sub(r"\]\([^)]*\)", "", heading).lower()
        anchor = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def relative_links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    links = re.findall(INLINE_LINK, text) + re.findall(LINK_DEFINITION, text, re.MULTILINE)
    return [link for link in links if not urlsplit(link).scheme]


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or (target.suffix == ".md" and anchor in anchors(target)))


def test_every_link_in_the_manual_resolves():
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    links = [(page, link) for page in pages for link in relative_links(page)]
    assert links
    assert [f"{page.relative_to(ROOT)}: {link}" for page, link in links if not resolves(page, link)] == []


def test_broken_links_are_told_from_good_ones(tmp_path):
    (tmp_path / "other.md").write_text("# The `$SYS` [topics](x.md)\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    good = ["other.md", "other.md#the-sys-topics", "other.md#twice-1", "#here"]
    broken = ["gone.md", "other.md#here", "other.md#comment", "other.md#twice-2", "#twice"]
    page = tmp_path / "page.md"
    page.write_text(
        "# Here\n[web](https://example.org/) `[code](code.md)`\n"
        + "".join(f"[`a` b\nc]({link})\n" for link in good + broken)
        + "\n[name]: defined.md\n"
    )
    assert [link for link in relative_links(page) if not resolves(page, link)] == [*broken, "defined.md"]
