"""What a photograph says about itself in EXIF, IPTC and XMP: its date, keywords and description.

These are its *tags*. Its position is never read, since a served page would give it away.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.compute as pc
from PIL import ExifTags, Image, IptcImagePlugin

from dxm._data import dates, metadata

TAKEN, KEYWORDS, DESCRIPTION = NAMES = ("taken", "keywords", "description")
#: Under those of ``NAMES`` that it has: ISO 8601 text, a list of texts, and a text.
Tags: TypeAlias = dict[str, Any]

RDF_ENTRY = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
XMP_KEYWORDS = "{http://purl.org/dc/elements/1.1/}subject"
XMP_DESCRIPTION = "{http://purl.org/dc/elements/1.1/}description"
XMP_DATES = (
    "{http://ns.adobe.com/exif/1.0/}DateTimeOriginal",
    "{http://ns.adobe.com/photoshop/1.0/}DateCreated",
    "{http://ns.adobe.com/xap/1.0/}CreateDate",
)
IPTC_KEYWORDS, IPTC_CAPTION = (2, 25), (2, 120)
#: What cameras write where nobody has described the picture.
NO_DESCRIPTION = re.compile(r"(?i)([a-z ]+ )?digital camera|sony dsc|default|dcim[\\/].*")
ZONE = re.compile(rf"(?<=:\d\d)(\.\d+)?{dates.ZONE}?$")


def tags_of(image: Image.Image) -> Tags:
    """Of an open file. Photo managers keep XMP up to date, so it overrules all but EXIF's date."""
    exif, iptc, xmp = (_unless_damaged(read, image) for read in (_exif, _iptc, _own_xmp))
    tags = exif | iptc | xmp
    if TAKEN in exif:
        tags[TAKEN] = exif[TAKEN]
    return tags


def xmp_tags(packet: bytes | str) -> Tags:
    """Raises ``SyntaxError`` if it is no XML."""
    if isinstance(packet, str):
        packet = packet.encode()
    packet = packet.strip(b"\0 \t\r\n") if b"<\0" not in packet else packet  # which is UTF-16
    if not packet:
        return {}
    root = ElementTree.fromstring(packet)
    return _cleaned(
        moments=[text for name in XMP_DATES for text in _values(root, name)],
        keywords=_values(root, XMP_KEYWORDS),
        descriptions=_values(root, XMP_DESCRIPTION),
    )


def with_tags(table: pa.Table | None, tags: Sequence[Tags]) -> pa.Table | None:
    """Metadata with a column for each tag that a row has. What the table says comes first."""
    columns = {} if table is None else dict(zip(table.column_names, table.columns, strict=True))
    for name in NAMES:
        if not any(name in own for own in tags):
            continue
        cells = pa.array([metadata.entry_text(own.get(name)) for own in tags], metadata.TEXT)
        given = columns.get(name)
        if given is None or given.null_count == len(given):
            columns[name] = cells
        elif metadata.kind_of(given) == metadata.kind_of(cells):
            columns[name] = pc.coalesce(given, cells)
    return pa.table(columns) if columns else table


def _unless_damaged(read: Callable[[Image.Image], Tags], image: Image.Image) -> Tags:
    with suppress(Exception):  # a viewer shows the picture all the same
        return read(image)
    return {}


def _own_xmp(image: Image.Image) -> Tags:
    return xmp_tags(image.info.get("xmp") or b"")


def _values(root: ElementTree.Element, name: str) -> list[str]:
    """A property is an attribute, an element's text, or a list with the default language first."""
    values = [element.attrib[name] for element in root.iter() if name in element.attrib]
    for element in root.iter(name):
        entries = list(element.iter(RDF_ENTRY)) or [element]
        entries.sort(key=lambda entry: entry.get(LANGUAGE, "x-default") != "x-default")
        values += [entry.text or "" for entry in entries]
    return values


def _exif(image: Image.Image) -> Tags:
    exif, base = image.getexif(), ExifTags.Base
    camera = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}

    def from_windows(tag: int) -> str:
        return bytes(exif.get(tag, b"")).decode("utf-16-le", "replace")

    return _cleaned(
        moments=[_text(camera.get(tag)) for tag in (base.DateTimeOriginal, base.DateTimeDigitized)],
        keywords=from_windows(base.XPKeywords).split(";"),
        descriptions=[_text(exif.get(base.ImageDescription)), from_windows(base.XPComment)],
    )


def _iptc(image: Image.Image) -> Tags:
    fields = IptcImagePlugin.getiptcinfo(image) or {}  # type: ignore[arg-type]

    def texts(key: tuple[int, int]) -> list[str]:
        value = fields.get(key, [])
        return list(map(_text, value if isinstance(value, list) else [value]))

    return _cleaned([], texts(IPTC_KEYWORDS), texts(IPTC_CAPTION))


def _text(value: Any) -> str:
    """These fields name no encoding. Pillow reads them as Latin-1, though most are UTF-8."""
    content = value.encode("latin-1", "replace") if isinstance(value, str) else value or b""
    try:
        return content.decode()
    except UnicodeError:
        return content.decode("cp1252", "replace")


def _cleaned(moments: list[str], keywords: list[str], descriptions: list[str]) -> Tags:
    """Of the moments and the descriptions, the first that says something counts."""
    # Most cameras note no time zone, so all dates are the local clock's.
    written = filter(None, map(dates.as_iso, _filled(moments)))
    described = (text for text in _filled(descriptions) if not NO_DESCRIPTION.fullmatch(text))
    tags = {
        TAKEN: next((ZONE.sub("", date).replace("T", " ") for date in written), None),
        KEYWORDS: list(dict.fromkeys(_filled(keywords))),
        DESCRIPTION: next(described, None),
    }
    return {name: value for name, value in tags.items() if value}


def _filled(texts: Iterable[str]) -> list[str]:
    return list(filter(None, (text.partition("\0")[0].strip() for text in texts)))
