"""Measure a YAML document's depth before a parser recurses into it."""

from __future__ import annotations

import yaml


def is_deeper_than(text: str, limit: int) -> bool:
    """Raises yaml.YAMLError for text that is not YAML."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > limit:
            return True
    return False
