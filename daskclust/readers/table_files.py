"""CSV and Parquet files, as streams of Arrow batches whose numbers are converted strictly."""

import codecs
import copy
import csv
import io
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from fsspec.utils import read_block

from ..data.locations import is_url, public_name, without_secrets
from ..errors import InputError
from ..numeric.jit import Array
from .csv_layout import HEAD_BYTES, MISSING, find_layout
from .dataset import Reading

_BATCH_BYTES = 2**22
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


class TableFile(ABC):
    """One file of a table."""

    names: list[str]
    numeric: list[bool | None]  # None if the first rows do not tell.
    all_seen = True  # Whether `numeric` is from all rows.
    notes: list[str]
    part: range | None = None  # The bytes or row groups to read, if not all.
    n_blank = 0  # Rows of empty cells that `batches` passed over.

    def __init__(self, location: str, reading: Reading) -> None:
        self.location, self.name = location, public_name(location)
        self._options = (reading.storage_options or {}) if is_url(location) else {}

    def split(self, size: int, part_bytes: int) -> "list[TableFile]":
        """Parts for separate tasks. If any of them fails, only the whole file can say why."""
        parts = []
        for part in self._ranges(size, part_bytes):
            parts.append(copy.copy(self))
            parts[-1].part = part
        return parts or [self]

    @abstractmethod
    def _ranges(self, size: int, part_bytes: int) -> list[range]:
        """The values of `part` that cover the file, or none if it cannot be split."""

    @abstractmethod
    def batches(self, columns: list[int]) -> Iterator[list[Any]]:
        """Consecutive rows of some columns, as Arrow arrays."""

    @abstractmethod
    def numbers(self, cells: Any, column: int, first_row: int, width: int) -> Array:
        """Cells as numbers, (rows, width), with NaN for missing values."""

    @abstractmethod
    def place_of(self, row: int) -> str:
        """Where a row of this file is, as its user would look for it."""

    def ids(self, cells: Any) -> Any:
        """Cells as they were written."""
        return cells

    def widths(self, columns: list[int]) -> list[int | None]:
        """The length of each column's lists, or None for plain numbers."""
        return [None] * len(columns)

    def is_single(self, columns: list[int]) -> bool:
        """Whether float32 holds these columns exactly."""
        return False


class CsvFile(TableFile):
    """Every cell is read as bytes, so that nothing is inferred or rounded."""

    def __init__(self, location: str, reading: Reading) -> None:
        super().__init__(location, reading)
        with self._open() as stream:
            head = stream.read(HEAD_BYTES)
        self._layout, self._has_newlines = find_layout(head, reading, self.name), b"\n" in head
        self.names, self.numeric = self._layout.names, self._layout.numeric
        self.notes, self.all_seen = self._layout.notes, self._layout.whole

    @contextmanager
    def _open(self) -> Iterator[Any]:
        suffix = "." + self.name.rpartition(".")[2].lower()
        codec = _ARROW_CODECS.get(suffix)
        try:
            with fsspec.open(
                self.location, compression=None if codec else "infer", **self._options
            ) as file:
                yield pa.input_stream(file, compression=codec) if codec else file
        except (OSError, EOFError, UnicodeError, pa.ArrowInvalid) as error:
            raise InputError(
                f"Cannot read {self.name} ({without_secrets(str(error))}). Check that the file "
                "exists and is whole, and its `encoding` and quotes."
            ) from error

    def _ranges(self, size: int, part_bytes: int) -> list[range]:
        plain_text = re.search(r"\.(csv|tsv|txt|tab)$", self.name, re.I)
        if len(self.names) == 1 or not (
            plain_text and self._has_newlines and "\n".encode(self._layout.encoding) == b"\n"
        ):
            return []
        return [range(start, min(start + part_bytes, size)) for start in range(0, size, part_bytes)]

    def _own_lines(self, stream: Any) -> Any:
        """The lines that begin in this part."""
        if self.part is None:
            return stream
        lines = read_block(stream, self.part.start, len(self.part), b"\n")
        if lines.count(b'"') % 2:
            raise InputError("This part may end inside a quoted value.")
        return pa.BufferReader(lines or b"\n")

    def batches(self, columns: list[int]) -> Iterator[list[Any]]:
        layout, ragged = self._layout, []

        def on_ragged(row: Any) -> str:
            if row.text.strip(f" \t{layout.delimiter}"):
                ragged.append(row)
            return "skip"

        keys = list(map(str, range(len(self.names))))
        utf8 = codecs.lookup(layout.encoding).name in ("utf-8", "ascii")
        with self._open() as stream:
            options = pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BATCH_BYTES,
                skip_rows=0 if self.part and self.part.start else layout.skipped_lines,
                column_names=keys,
                encoding="utf8" if utf8 else layout.encoding,
            )
            parsing = pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(keys) > 1,
                invalid_row_handler=on_ragged,
            )
            as_bytes = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.binary()))
            for batch in pyarrow.csv.open_csv(self._own_lines(stream), options, parsing, as_bytes):
                if ragged:
                    break
                filled = _without_blank_rows(batch)
                self._require_unambiguous(batch, filled)
                self.n_blank += len(batch) - len(filled)
                yield [filled.column(column) for column in columns]
        if ragged and self.part:
            raise InputError("This part has a row of another length.")
        if ragged:
            line, cells = next((line, row) for line, row in self._rows() if len(row) != len(keys))
            raise InputError(
                f"{self.name}, line {line} has {len(cells)} columns, but the header has "
                f"{len(keys)}. Correct that line, or quote the values that hold "
                f"{layout.delimiter!r}."
            )

    def _require_unambiguous(self, batch: Any, filled: Any) -> None:
        if (
            batch.num_columns == 1
            and len(filled)
            and (self.n_blank or batch[: len(filled)] != filled)
        ):
            raise InputError(
                f"{self.name} has one column, so its empty lines could be missing values or "
                "spacing. Write NA for missing values, and remove other empty lines."
            )
        last = batch.columns[-1][-1].as_py() if len(batch) else b""
        if last.endswith(b"\n") and self._layout.delimiter.encode() in last.partition(b"\n")[2]:
            raise InputError(
                f"{self.name} has a quote that is never closed, before "
                f"{last[:30].decode(errors='replace')!r}. Close or remove it."
            )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line number. Slow, and only for messages."""
        layout = self._layout
        with self._open() as stream:
            lines = io.TextIOWrapper(stream, layout.encoding, "replace", newline="")
            reader = csv.reader(
                itertools.islice(lines, layout.skipped_lines, None), delimiter=layout.delimiter
            )
            for row in reader:
                if any(map(str.strip, row)):
                    yield layout.skipped_lines + reader.line_num, row

    def place_of(self, row: int) -> str:
        return f"{self.name}, line {next(itertools.islice(self._rows(), row, None))[0]}"

    def numbers(self, cells: Any, column: int, first_row: int, width: int) -> Array:
        try:
            return self._convert(cells)[:, None]
        except pa.ArrowInvalid:
            low, high = 0, len(cells)
        while high - low > 1:  # Bisect for the first cell that fails.
            middle = (low + high) // 2
            try:
                self._convert(cells[low:middle])
                low = middle
            except pa.ArrowInvalid:
                high = middle
        text = cells[low].as_py().decode(errors="replace")
        raise InputError(
            f"{self.place_of(first_row + low)}, column {self.names[column]!r}: {text[:60]!r} is "
            "not a "
            f"number with the decimal mark {self._layout.decimal!r}. Correct it, set `decimal`, "
            "or leave the column out with `columns`."
        )

    def _convert(self, cells: Any) -> Array:
        text = cells.view(pa.string())
        if self._layout.decimal == ".":
            try:  # A clean column needs no more. A failure is slow, so first try a few cells.
                text[:16].cast(pa.float64())
                return np.asarray(text.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass
        text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
        text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
        if self._layout.decimal != ".":  # A point would be a thousands separator, and must fail.
            text = pc.replace_substring(
                pc.replace_substring(text, ".", "_"), self._layout.decimal, "."
            )
        return np.asarray(pc.replace_substring(text, "\u2212", "-").cast(pa.float64()))

    def ids(self, cells: Any) -> Any:
        try:
            return cells.cast(pa.string())
        except pa.ArrowInvalid as error:
            raise InputError(
                f"The ids in {self.name} are not {self._layout.encoding} text. Set `encoding`."
            ) from error


def _without_blank_rows(batch: Any) -> Any:
    """Spreadsheets save an empty row as a line of delimiters."""
    blank = None
    for column in batch.columns:
        empty = pc.equal(pc.binary_length(pc.ascii_trim_whitespace(column.view(pa.string()))), 0)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return batch
    return batch.filter(pc.invert(blank))


def _is_list(kind: Any) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def _element(kind: Any) -> Any:
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if _is_list(kind) else kind


def _is_real(kind: Any) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


class ParquetFile(TableFile):
    """Read a page at a time, since one row group can exceed memory."""

    def __init__(self, location: str, reading: Reading) -> None:
        super().__init__(location, reading)
        with self._open() as file:
            schema, self._n_groups = file.schema_arrow, file.num_row_groups
        self._types, self.names, self.notes = schema.types, schema.names, []
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.numeric = [
            _is_real(_element(field.type)) and field.name not in index for field in schema
        ]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with fsspec.open(self.location, **self._options) as stream:
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{self.name} is not a whole Parquet file ({without_secrets(str(error))}). "
                "If it is truncated, copy or write it again."
            ) from error

    def _ranges(self, size: int, part_bytes: int) -> list[range]:
        step = max(1, self._n_groups * part_bytes // size)
        return [
            range(first, min(first + step, self._n_groups))
            for first in range(0, self._n_groups, step)
        ]

    def batches(self, columns: list[int], size: int | None = None) -> Iterator[list[Any]]:
        names = [self.names[column] for column in columns]
        size = size or max(
            1, _BATCH_BYTES // (8 * sum(width or 1 for width in self.widths(columns)))
        )
        with self._open() as file:
            for batch in file.iter_batches(
                size,
                self.part and list(self.part),
                columns=list(dict.fromkeys(names)),
                use_threads=False,
            ):
                yield [getattr(batch[name], "storage", batch[name]) for name in names]

    def widths(self, columns: list[int]) -> list[int | None]:
        def first_length(column: int) -> int:
            lengths = (
                pc.list_value_length(cells).drop_null() for (cells,) in self.batches([column], 64)
            )
            return next((int(found[0].as_py()) for found in lengths if len(found)), 0)

        return [
            None if _element(self._types[c]) == self._types[c] else first_length(c) for c in columns
        ]

    def is_single(self, columns: list[int]) -> bool:
        return all(
            _element(self._types[column]) in (pa.float16(), pa.float32()) for column in columns
        )

    def place_of(self, row: int) -> str:
        return f"{self.name}, row {row}"

    def numbers(self, cells: Any, column: int, first_row: int, width: int) -> Array:
        name, kind = self.names[column], _element(cells.type)
        if not (_is_real(kind) or kind in (pa.bool_(), pa.null())):
            raise InputError(
                f"{self.name}: column {name!r} holds {cells.type}, not numbers. Convert it, or "
                "leave it out of `columns`."
            )
        values = cells.flatten() if _is_list(cells.type) else cells
        flat = np.asarray(values if kind == pa.float32() else values.cast(pa.float64(), safe=False))
        if not _is_list(cells.type):
            return flat[:, None]
        present = np.flatnonzero(cells.is_valid())
        lengths = np.asarray(pc.list_value_length(cells).drop_null())
        if (unequal := lengths != width).any():
            raise InputError(
                f"{self.place_of(first_row + int(present[unequal.argmax()]))}, column {name!r}: a "
                "list of "
                f"{lengths[unequal.argmax()]} values, where others have {width}. Give every row "
                "the same length."
            )
        if len(present) == len(cells):
            return flat.reshape(len(cells), width)
        out = np.full((len(cells), width), np.nan, flat.dtype)
        out[present] = flat.reshape(len(present), width)
        return out
