"""Tables as CSV files that a spreadsheet opens safely, and that read back exactly."""

import codecs
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

# A spreadsheet runs a cell that starts with one of these as a formula. An apostrophe in front keeps it text.
_RISKY_START = r"^([=+\-@\t\r'])"


def write(table: pa.Table, file: BinaryIO) -> None:
    plain_ascii = True
    for index, column in enumerate(table.columns):
        if column.type == pa.string():
            distinct = pc.unique(column)
            plain_ascii &= pc.all(pc.string_is_ascii(distinct), min_count=0).as_py()
            if pc.any(pc.match_substring_regex(distinct, _RISKY_START)).as_py():
                table = table.set_column(
                    index, table.field(index), pc.replace_substring_regex(column, _RISKY_START, r"'\1")
                )
    if not plain_ascii:
        # Without the mark, Excel reads "Zürich" in the system's code page.
        file.write(codecs.BOM_UTF8)
    csv.write_csv(table, file)


def read(path: Path, types: dict[str, str]) -> pa.Table:
    options = csv.ConvertOptions(
        column_types={name: pa.type_for_alias(alias) for name, alias in types.items()},
        include_columns=list(types),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    with path.open("rb") as file:
        table = csv.read_csv(
            file, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=options
        )
    for index, column in enumerate(table.columns):
        if column.type == pa.string() and pc.any(pc.starts_with(column, "'")).as_py():
            table = table.set_column(index, table.field(index), pc.replace_substring_regex(column, "^'", ""))
    return table
