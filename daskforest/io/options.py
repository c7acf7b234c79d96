"""What a user can say about their files."""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Each field is a command-line option. None leaves the matter to the files' content."""

    filters: tuple[str, ...] = ()
    types: Mapping[str, str] = dataclasses.field(default_factory=dict)
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    footer_rows: int | None = None
