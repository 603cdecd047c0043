"""Telling categories from ids, and log messages from prose.

A category's values come back. An id's do not: each has one row, or a short run of rows as a trace has.
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells, hints
from birchstream.encoding.columns import Column
from birchstream.encoding.hashing import hashed
from birchstream.encoding.tables import as_text
from birchstream.encoding.tally import TELLING_ROWS, Tally, tally
from birchstream.encoding.templates import Templates, has_templates

_FORMS = {
    "address": r"^(?:\d{1,3}\.){3}\d{1,3}$|^[[:xdigit:]]{0,4}(?::[[:xdigit:].]*){2,7}$|^[^@\s]+@[^@\s]+\.\w+$",
    "opaque": r"^(?:\w{1,8}[-_])?(?:[[:xdigit:]-]{12,}|(?:[[:alpha:]]*\d+[[:alpha:]]+){3,}\d*)$",
    "base64": r"^(?:[\w+/]{4}){0,2}(?:[\w+/]{2}==|[\w+/]{3}=)$",
    "path": r"^(?:[A-Z]+ )?(?:https?://|/)\S*(?: HTTP/\S+)?$",
    "record": r'^\{\s*"|^\[\s*[\[{]',
    "words": r"\S\s+\S+\s+\S|\S\s.{30}|.{30}\s\S",
}
"""What most of a column's different values may look like. The first that fits counts."""
_LOOKED_AT = 100
_SHORT_LIFE = 0.35
_OPEN = 0.02
"""With fewer rows whose value comes once, phrases are a fixed list, which templates would only blur."""
_FEWEST_IDS = 8
_FEWER_WHEN_MASKED = 5
_FEWEST_REVIEWED = 100
_BASE64 = "bytes in base64. If these are Debezium's decimals, set its decimal.handling.mode to double or string"


def key_or_context(name: str, values: pa.Array, named: bool, what: str) -> Column:
    """The role of a column whose values name things. If it is `named` as a feature, it is a key in any case."""
    counted, form = tally(hashed(values).hashes), _form(values, hints.names_a_message(name))
    column = Column(name, "category", f"{what}, {counted}", form=form)
    many = counted.distinct > TELLING_ROWS
    if (
        form == "words"
        and not hints.names_an_actor(name)
        and ((many and counted.singles > _OPEN) or hints.names_a_message(name))
    ):
        if named or has_templates(as_text(values)) or _may_be_a_log(name, values, counted):
            return as_templated(column)
        if counted.singles > 0.5:
            return Column(name, "context", f"prose with no templates: {counted}", form="prose")
    if form == "path" and many and _FEWER_WHEN_MASKED * _template_count(values) <= counted.distinct:
        return as_templated(column)
    if named:
        return column
    if form == "base64" and many:
        return Column(name, "context", _BASE64, form=form)
    if form == "record":
        return Column(name, "context", "JSON that cannot be clustered on")
    return as_id(column, counted) if is_id(column, counted, 3) else column


def reviewed_key(column: Column, counted: Tally) -> Column:
    """A category, a text or an id, as a later sample shows it. Only clear evidence changes a role."""
    if counted.rows < _FEWEST_REVIEWED or column.waiting:
        return column
    if column.role == "context":
        returns = counted.returning >= min(_FEWEST_IDS, counted.distinct) and counted.lifetime > 2 * _SHORT_LIFE
        return (
            Column(column.name, "category", f"its values come back, {counted}", form=column.form) if returns else column
        )
    if column.role == "text" and counted.singles > 0.9:
        return Column(column.name, "context", "prose with no templates")
    if column.templated:
        return column
    if column.form in ("words", "path") and counted.singles > 0.75 and not hints.names_an_actor(column.name):
        return replace(as_templated(column), size=0)  # The next review sees its templates, and gives it slots.
    return as_id(column, counted) if is_id(column, counted, 1) else column


def told_key(name: str, role: str, reason: str) -> Column:
    return Column(name, role, reason, templated=role == "text", told=True)


def as_templated(column: Column) -> Column:
    """A column of words or paths, with each value known by its template."""
    if column.form == "path":
        return replace(column, reason="paths, with their variable segments masked", templated=True)
    return replace(column, role="text", reason="messages, known by their templates", templated=True)


def as_id(column: Column, counted: Tally) -> Column:
    return Column(column.name, "context", f"an id, whose values do not come back: {counted}", form=column.form)


def is_id(column: Column, counted: Tally, enough: int) -> bool:
    """Whether values do not come back. `enough` values that do show a category, however many others there are."""
    if column.form == "address" or hints.names_an_actor(column.name):
        return False
    if counted.distinct <= TELLING_ROWS and counted.distinct == counted.rows:
        return counted.rows >= 5
    brief = counted.lifetime < _SHORT_LIFE
    if brief and counted.distinct >= _FEWEST_IDS and (column.form == "opaque" or hints.names_an_id(column.name)):
        return True
    return counted.returning < enough and counted.distinct > max(TELLING_ROWS, counted.rows / 10)


def _may_be_a_log(name: str, values: pa.Array, counted: Tally) -> bool:
    """A log's first lines, such as those of a boot, may nearly all differ. In prose every line does."""
    return hints.names_a_log(name) and (counted.rows < _FEWEST_REVIEWED or _template_count(values) < 0.8 * counted.rows)


def _template_count(values: pa.Array) -> int:
    templates = Templates()
    templates.learn(as_text(values))
    return len(templates)


def _form(values: pa.Array, message: bool) -> str:
    """Under the name of a `message`, two short words are enough."""
    forms = _FORMS | {"words": r"\s"} if message else _FORMS
    some = cells.names(values.drop_null()[: 10 * _LOOKED_AT].unique()[:_LOOKED_AT]).drop_null()
    fitting = (
        form for form, pattern in forms.items() if (pc.mean(pc.match_substring_regex(some, pattern)).as_py() or 0) > 0.5
    )
    return next(fitting, "plain")
