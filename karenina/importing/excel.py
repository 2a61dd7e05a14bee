"""Spreadsheets. Calamine reads the values; the number formats, which it leaves out, come from the file's XML."""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from karenina.exceptions import InputError
from karenina.importing.cells import Rounded, Table, check_size, cleaned
from karenina.importing.grids import HEADER_WITHIN, header_at, table_of
from karenina.importing.options import Options
from karenina.schemas.problems import some_of

_MOST_CELLS = 20_000_000
_FILLED = re.compile(rb'<(?:\w+:)?c (?:[^<>]{0,200} )?r="([A-Z]{1,9})(\d{1,12})"[^<>/]*>(?!</c>)')
# What the archive, its XML and its values raise when they are damaged.
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError)
_ODD_PARTS = (EOFError, OSError, LookupError, OverflowError, RuntimeError, ValueError)
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%", "11": "0.00E+00", "16": "d-mmm", "17": "mmm-yy"}
_BUILT_IN_FORMATS |= dict.fromkeys(["1", "3", "5", "6", "37", "38", "41", "42"], "0")
_BUILT_IN_FORMATS |= dict.fromkeys(["2", "4", "7", "8", "39", "40", "43", "44"], "0.00")


def read_workbook(data: bytes, options: Options) -> Table:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        if archive:
            _check_extent(archive)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        name = _sheet_name(book, options)
        sheet = book.get_sheet_by_name(name)
        grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        for row, column, code in _number_formats(archive, name) if archive else ():
            with suppress(IndexError):
                grid[row][column] = _as_shown(grid[row][column], code)
    except InputError:
        raise
    except (*_DAMAGE, *_ODD_PARTS) as error:
        raise InputError(f"cannot be read as a spreadsheet ({error}). Save it again, with no password.") from error
    # A cell merged downwards belongs to each of its rows. One merged sideways is a title, and stays one cell.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for line in grid[top + 1 : bottom + 1]:
            with suppress(IndexError):
                line[left] = grid[top][left]
    return replace(table_of(grid, options), part=name if len(book.sheet_names) > 1 else None)


def _check_extent(archive: zipfile.ZipFile) -> None:
    """Calamine makes room for every cell up to the furthest, so one stray value could take all the memory."""
    check_size(sum(item.file_size for item in archive.infolist()))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            filled = _FILLED.findall(archive.read(name))
            width = max((_column_index(letters.decode()) + 1 for letters in {cell[0] for cell in filled}), default=0)
            if width * max((int(cell[1]) for cell in filled), default=0) > _MOST_CELLS:
                raise InputError(f"has a sheet that spans more than the limit of {_MOST_CELLS:,} cells. Trim it.")


def _sheet_name(book: CalamineWorkbook, options: Options) -> str:
    if options.sheet is not None:
        for name in book.sheet_names:
            if name.casefold() == options.sheet.casefold():
                return name
        raise InputError(f'has no sheet "{options.sheet}". Its sheets are {some_of(book.sheet_names, 20)}.')
    shown = [
        item.name
        for item in book.sheets_metadata
        if item.visible == SheetVisibleEnum.Visible and item.typ == SheetTypeEnum.WorkSheet
    ]
    if len(shown) == 1:
        return shown[0]
    tops = {name: book.get_sheet_by_name(name).to_python(False, HEADER_WITHIN) for name in shown}
    usable = [name for name, top in tops.items() if header_at(top, options) is not None]
    names = usable or [name for name, top in tops.items() if top]
    if len(names) != 1:
        raise InputError(f"has the sheets {some_of(names or book.sheet_names, 20)}. Choose one with --sheet.")
    return names[0]


def _number_formats(archive: zipfile.ZipFile, sheet: str) -> Iterator[tuple[int, int, str]]:
    """The row, column and format of each cell whose format changes what its value says."""
    if not {"xl/styles.xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
        return
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    known = _BUILT_IN_FORMATS | {
        item.get("numFmtId", ""): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    codes = {
        str(at): re.sub(r'"[^"]*"|[\\_*].|\[[^]]*]|;.*', "", known.get(item.get("numFmtId", ""), ""))
        for at, item in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    }
    codes = {style: code for style, code in codes.items() if re.search(r"(?i)[0%yd]", code)}
    if not codes:
        return
    with archive.open(_sheet_path(archive, sheet)) as file:
        for _, element in ElementTree.iterparse(file):
            place = re.fullmatch(r"([A-Z]+)(\d+)", element.get("r", ""))
            if place and (code := codes.get(element.get("s", "0"))):
                yield int(place[2]) - 1, _column_index(place[1]), code
            element.clear()


def _sheet_path(archive: zipfile.ZipFile, name: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    link = next(value for item in sheets if item.get("name") == name for at, value in item.items() if at[-3:] == "}id")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    return posixpath.join("xl", next(item.get("Target", "") for item in links if item.get("Id") == link)).lstrip("/")


def _column_index(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _as_shown(value: Any, code: str) -> Any:
    """12% is stored as 0.12, 2.50 as 2.5, 007 as 7 and Mar 2020 as its first day."""
    if isinstance(value, date):
        parts = "".join(part for part in "dmy" if part in code.lower())
        form = {"my": "%B %Y", "dm": "%d %B", "y": "%Y"}.get(parts)
        return value.strftime(form) if form and "h" not in code.lower() else value
    # Fractions, and formats that show thousands or millions, are left as they are stored.
    if type(value) not in (int, float) or not abs(value) < 1e300 or re.search(r"/|,(?![#0])|^[^0%]*$", code):
        return value
    sign, style = "%" * ("%" in code), "E" if "E" in code.upper() else "f"
    number = Decimal(cleaned(float(value))).scaleb(2 if sign else 0)
    decimals = found[1] if (found := re.search(r"\.([0#]{1,30})", code)) else ""
    with localcontext(rounding=ROUND_HALF_UP):
        text, shortest = (f"{number:.{places}{style}}" for places in (len(decimals), decimals.count("0")))
    if Decimal(text) != number:
        return Rounded(text + sign, f"{number:f}%" if sign else number)
    if style == "E" or (not sign and not decimals):
        return text.zfill(len(code)) if re.fullmatch("00+", code) else value
    text = shortest if Decimal(shortest) == number else f"{number.normalize():f}"
    return f"{text}%" if sign else Decimal(text)
