"""Parses a script's YAML, and rejects syntax that would silently drop, split or merge text."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import yaml

from talkover.errors import InvalidInputError
from talkover.modes.interview.script import Question, Script

MAX_DEPTH = 8
MAX_NODES = 5000  # with aliases expanded; 100 questions with every field have 1,100
MAX_EXPANDED_CHARS = 1_000_000
FIELD_NAMES = {*Script.model_fields, *Question.model_fields}
NUMERIC_FIELDS = "max_follow_ups", "thinking_seconds"
STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "seq", "map")}
SENTENCE_END = re.compile(r"""[.?!…。？！]["'”’»)]*$""")
LIST_MARKER = re.compile(r"[-*•–]\s|-[^\W\d]|\d+[.)]\s")
TRAILING_COMMENT = re.compile(r"(?P<gap>[ \t]*)#(?P<text>.*)")
WRAPPED_COMMENT = re.compile(r"[ \t\r]*\n(?P<indent> *)#\w[^:\n]*$", re.MULTILINE)
QUOTE_HINT = "If it is part of the text, put the whole text in quotes."

BuildMapping = Callable[[Iterable[tuple[str, Any]]], dict[str, Any]]


def normalize_field_name(raw_name: str) -> str:
    """Return `raw_name` in snake case: "Max follow-ups" becomes "max_follow_ups"."""
    return "_".join(raw_name.lower().replace("-", " ").split())


def parse_yaml(text: str, build_mapping: BuildMapping) -> Any:
    """Return `text` as lists, strings, None, and the mappings that `build_mapping` creates.

    Scalars stay strings, so that "No" is not false and "1.10" is not a number.
    """
    _validate_events(text)
    root = yaml.compose(text, yaml.SafeLoader)
    if root is None:
        return None
    _validate_expanded_size(root)

    def convert_node(node: yaml.Node, field_name: str) -> Any:
        if isinstance(node, yaml.MappingNode):
            names = [_get_field_name(key, field_name) for key, _ in node.value]
            pairs = zip(names, node.value, strict=True)
            return build_mapping((name, convert_node(value, name)) for name, (_, value) in pairs)
        if isinstance(node, yaml.SequenceNode):
            _validate_commas(node)
            return [convert_node(item, field_name) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        if field_name:
            _validate_continuation_lines(text, node)
        if field_name and field_name not in NUMERIC_FIELDS and not node.style:
            _validate_comment(text, node)
        return None if node.tag.endswith(":null") else node.value

    return convert_node(root, "")


def _create_error(mark: Any, problem: str, line_offset: int = 0) -> InvalidInputError:
    return InvalidInputError(f"Line {mark.line + 1 + line_offset} {problem}")


def _validate_events(text: str) -> None:
    """Reject an oversized document early, and words that were parsed as tags or anchors."""
    unused_anchors: dict[str, Any] = {}
    depth = node_count = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if not isinstance(event, yaml.NodeEvent):
            continue
        node_count += 1
        if depth > MAX_DEPTH or node_count > MAX_NODES:
            raise _create_error(event.start_mark, "is nested or repeated too often.")
        if (tag := getattr(event, "tag", None)) and tag not in STANDARD_TAGS:
            raise _create_error(event.start_mark, f"has `!`, which starts a YAML tag. {QUOTE_HINT}")
        if isinstance(event, yaml.AliasEvent):
            unused_anchors.pop(str(event.anchor), None)
        elif event.anchor and isinstance(event, yaml.ScalarEvent):
            unused_anchors[event.anchor] = event.start_mark
    for anchor, mark in unused_anchors.items():
        raise _create_error(mark, f"has `&{anchor[:40]}`, an unused YAML anchor. {QUOTE_HINT}")


def _validate_expanded_size(root: yaml.Node) -> None:
    node_count = char_count = 0

    def visit_node(node: yaml.Node, depth: int) -> None:
        nonlocal node_count, char_count
        node_count += 1
        char_count += len(node.value)
        if depth > MAX_DEPTH or node_count > MAX_NODES or char_count > MAX_EXPANDED_CHARS:
            raise _create_error(node.start_mark, "is nested or repeated too often.")
        if isinstance(node, yaml.CollectionNode):
            for entry in node.value:
                for child in entry if isinstance(node, yaml.MappingNode) else [entry]:
                    visit_node(child, depth + 1)

    visit_node(root, 0)


def _get_field_name(key: yaml.Node, parent_name: str) -> str:
    if not isinstance(key, yaml.ScalarNode):
        raise _create_error(key.start_mark, f"has a list or mapping as a field name. {QUOTE_HINT}")
    name = normalize_field_name(key.value)
    if name not in FIELD_NAMES and parent_name:
        raise _create_error(
            key.start_mark,
            f"has `{key.value[:80]}` as a field name, and `{parent_name}` has no such field. "
            f"{QUOTE_HINT}",
        )
    return name


def _validate_comment(text: str, node: yaml.ScalarNode) -> None:
    """Reject a `#` after unquoted text, unless it is `# ` after a sentence or two spaces."""
    is_complete = not node.value or SENTENCE_END.search(node.value[-10:])
    if comment := TRAILING_COMMENT.match(text, node.end_mark.index):
        has_wide_gap = len(comment["gap"].expandtabs(2)) > 1
        if not ((is_complete or has_wide_gap) and comment["text"][:1] in " \t\r#"):
            raise _create_error(
                node.end_mark,
                f"has `#{comment['text'].rstrip()[:40]}`, which YAML drops as a comment. "
                f"{QUOTE_HINT} If it is a comment, move it to a line of its own.",
            )
    elif not is_complete and (comment := WRAPPED_COMMENT.match(text, node.end_mark.index)):
        line = text[node.start_mark.index - node.start_mark.column : node.start_mark.index]
        if len(comment["indent"]) > len(line) - len(line.lstrip()):
            problem = f"starts with `#`, so YAML drops it as a comment. {QUOTE_HINT}"
            raise _create_error(node.end_mark, problem, line_offset=1)


def _validate_continuation_lines(text: str, node: yaml.ScalarNode) -> None:
    """Reject a question or field that indentation or an unclosed quote joins to `node`."""
    is_block = node.style in ("|", ">")
    lines = text[node.start_mark.index : node.end_mark.index].splitlines()
    for line_offset, line in enumerate(map(str.strip, lines[1:]), 1):
        name, colon, _ = line.removeprefix("- ").partition(":")
        if (colon and name in FIELD_NAMES) or (not is_block and LIST_MARKER.match(line)):
            raise _create_error(
                node.start_mark,
                f"would be joined to the text on line {node.start_mark.line + 1}. Check its "
                "indentation and the quotes above it. If it belongs there, join the lines.",
                line_offset,
            )


def _validate_commas(node: yaml.SequenceNode) -> None:
    """Reject a comma that splits an unquoted question in a flow sequence, `[a, b]`."""
    for first, second in pairwise(node.value if node.flow_style else ()):
        if (
            all(isinstance(item, yaml.ScalarNode) and not item.style for item in (first, second))
            and not SENTENCE_END.search(first.value)
            and (" " in first.value or SENTENCE_END.search(second.value))
        ):
            raise _create_error(
                first.end_mark,
                f"has a comma after `{first.value[-40:]}`, which ends the question. "
                "Put each question in quotes.",
            )
