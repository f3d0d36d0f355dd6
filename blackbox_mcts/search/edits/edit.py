"""Changes a part of a draft's text. The model goes on from its own tokens, so an edit costs no request."""

from dataclasses import replace

from blackbox_mcts.result import Overruled
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.prefix import Edit, Prefix


def edited(fault: Fault, written: str, repair: str, *, is_the_same_value: bool = False) -> Prefix:
    """The draft with `written` in place of the struck text."""
    prefix, start, end = fault.prefix, fault.start, fault.end
    text = prefix.text[:start] + written + prefix.text[end:]
    head, growth = text[:start], len(text) - prefix.characters
    first, last = prefix.token_at(start), prefix.token_at(end - 1)
    while last is not prefix and last.characters < end:  # Its last character came in pieces.
        last = prefix.ancestor(last.size + 1)
    edit = Edit(fault.record(repair, written), is_the_same_value)
    parent = first.parent
    assert parent
    written_before = parent.characters if parent.size > prefix.skipped else 0
    for token in prefix.between(first.size - 1, prefix.size):
        # The last of the struck tokens gets the new text. Their top lists would give the old one away.
        is_struck, is_past = token.size <= last.size, token.size >= last.size
        size = min(token.characters, prefix.characters) + growth if is_past else min(token.characters, start)
        edits = [Edit(_moved(old.record, start, growth), old.is_the_same_value) for old in token.edits]
        parent = token.but(
            parent=parent,
            step=replace(token.step, top=None) if is_struck else token.step,
            piece=text[written_before:size],
            head=head[:size],
            tail=text[start:size],
            settled=min(token.settled, start),
            settled_for_each=(),
            is_edited=is_struck or token.is_edited,
            edits=(*edits, edit) if is_past else token.edits,
        )
        written_before = size
    return parent


def overlaps_an_edit(fault: Fault) -> bool:
    return any(edit.record.start < fault.end and fault.start < edit.record.end for edit in fault.prefix.edits)


def _moved(record: Overruled, start: int, growth: int) -> Overruled:
    return record if record.start < start else replace(record, start=record.start + growth, end=record.end + growth)
