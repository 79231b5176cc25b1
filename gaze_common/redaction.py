"""Removes credentials from text that others can read."""

import re


def redact_source(source: str) -> str:
    """Keeps only a URL's scheme and host: cameras take passwords in the path and the query too."""
    if match := re.fullmatch(r"([\w+]+://)(?:[^/?#]*@)?([\w.:\[\]-]+)(?:[/?][^@]*)?", source):
        return match[1] + match[2]
    return source if "://" not in source and not re.search(r":.*@|\?.*=", source) else "the camera's URL"
