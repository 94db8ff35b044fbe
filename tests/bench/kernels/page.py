"""A page such as docs/kernels.md, in which a run replaces only the sections that it measured."""

import re


def with_sections(page: str, sections: dict[str, str]) -> str:
    """Sections are texts by their titles. New ones go last, and the introduction stays."""
    introduction, *rest = re.split(r"^## (.*)\n", page, flags=re.MULTILINE)
    old = dict(zip(rest[::2], rest[1::2], strict=True))
    parts = (f"## {title}\n\n{text.strip()}" for title, text in (old | sections).items())
    return "\n\n".join([introduction.strip(), *parts]).lstrip() + "\n"
