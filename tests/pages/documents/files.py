"""Writes small PDF and Office files for tests."""

import io
import zipfile
import zlib

SCAN = "q 595 0 0 842 0 0 cm /Image Do Q"
LOGO = "q 80 0 0 40 50 780 cm /Image Do Q"
_FONTS = {"R": "Helvetica", "B": "Helvetica-Bold", "M": "Courier"}
_OFFICE = "http://schemas.openxmlformats.org"
_RELATION = f"{_OFFICE}/officeDocument/2006/relationships"


def text(x, y, words, size=10, font="R", turned=False):
    """Draws text with its baseline `y` points below the top of the page."""
    escaped = words.replace("(", r"\(").replace(")", r"\)")
    return f"BT /{font} {size} Tf {'0 1 -1 0' if turned else '1 0 0 1'} {x} {842 - y} Tm ({escaped}) Tj ET\n"


def lines(y, *texts, x=50, **style):
    return "".join(text(x, y + 12 * number, words, **style) for number, words in enumerate(texts))


def row(y, *cells, xs=(50, 200, 300, 400)):
    """Draws a table's row cell by cell. A cell wraps at each line break."""
    return "".join(lines(y, *cell.split("\n"), x=x) for x, cell in zip(xs, cells, strict=False) if cell)


def pdf(*pages, title="", trailer="", page_keys="", catalog=""):
    fonts = "".join(
        f"/{key} <</Type/Font/Subtype/Type1/BaseFont/{name}/Encoding/WinAnsiEncoding>>"
        for key, name in _FONTS.items()
    )
    kids = " ".join(f"{5 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>".encode(),
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>".encode(),
        f"<</Title({title})>>".encode(),
        b"<</Subtype/Image/Width 1/Height 1/ColorSpace/DeviceGray/BitsPerComponent 8/Length 1>>"
        b"stream\n\x80\nendstream",
    ]
    for page in pages:
        packed = zlib.compress(page.encode("cp1252"))
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents {len(objects) + 2} 0 R{page_keys}"
            f"/Resources<</Font<<{fonts}>>/XObject<</Image 4 0 R>>>>>>".encode(),
            b"<</Filter/FlateDecode/Length %d>>\nstream\n%s\nendstream" % (len(packed), packed),
        ]
    data, table = b"%PDF-1.7\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    keys = f"/Size {len(objects) + 1}/Root 1 0 R/Info 3 0 R{trailer}"
    return data + f"{table}trailer\n<<{keys}>>\nstartxref\n{len(data)}\n%%EOF\n".encode()


def archive(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in parts.items():
            zipped.writestr(name, content)
    return file.getvalue()


def _relations(*targets):
    entries = "".join(
        f'<Relationship Id="r{number}" Type="{_RELATION}/{kind}" Target="{target}"'
        + (' TargetMode="External"/>' if kind == "hyperlink" else "/>")
        for number, (kind, target) in enumerate(targets)
    )
    return f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">{entries}</Relationships>'


def _package(main, media_type, parts, title=""):
    media_type = f"application/vnd.openxmlformats-officedocument.{media_type}.main+xml"
    types = f'<Override PartName="/{main}" ContentType="{media_type}"/>'
    return archive(
        {
            "[Content_Types].xml": f'<Types xmlns="{_OFFICE}/package/2006/content-types">{types}</Types>',
            "_rels/.rels": _relations(("officeDocument", main)),
            "docProps/core.xml": f'<p xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>{title}</dc:title></p>',
            **parts,
        }
    )


def run(words, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{words}</w:t></w:r>'


def docx(body, title="", footnote=""):
    """The relation r3 is a link, the style H is a heading, and the lists 1 to 3 count as 1., a. and I."""
    names = f'xmlns:w="{_OFFICE}/wordprocessingml/2006/main" xmlns:r="{_RELATION}"'
    names += f' xmlns:m="{_OFFICE}/officeDocument/2006/math"'
    lists = "".join(
        f'<w:abstractNum w:abstractNumId="{n}"><w:lvl w:ilvl="0"><w:start w:val="4"/>'
        f'<w:numFmt w:val="{kind}"/><w:lvlText w:val="%1."/></w:lvl></w:abstractNum>'
        f'<w:num w:numId="{n}"><w:abstractNumId w:val="{n}"/></w:num>'
        for n, kind in enumerate(("decimal", "lowerLetter", "upperRoman"), 1)
    )
    heading = '<w:style w:type="paragraph" w:styleId="H"><w:name w:val="heading 1"/></w:style>'
    note = f'<w:footnote w:id="2"><w:p>{run(footnote)}</w:p></w:footnote>' if footnote else ""
    parts = {
        "word/document.xml": f"<w:document {names}><w:body>{body}</w:body></w:document>",
        "word/styles.xml": f"<w:styles {names}>{heading}</w:styles>",
        "word/numbering.xml": f"<w:numbering {names}>{lists}</w:numbering>",
        "word/footnotes.xml": f"<w:footnotes {names}>{note}</w:footnotes>",
        "word/_rels/document.xml.rels": _relations(
            *((name, f"{name}.xml") for name in ("styles", "numbering", "footnotes")),
            ("hyperlink", "https://a.test/terms"),
        ),
    }
    return _package("word/document.xml", "wordprocessingml.document", parts, title)


def pptx(title, runs):
    names = f'xmlns:p="{_OFFICE}/presentationml/2006/main" xmlns:r="{_RELATION}"'
    names += f' xmlns:a="{_OFFICE}/drawingml/2006/main"'
    shapes = "".join(
        f"<p:sp><p:nvSpPr><p:nvPr>{role}</p:nvPr></p:nvSpPr><p:txBody><a:p>{content}</a:p></p:txBody></p:sp>"
        for role, content in (('<p:ph type="title"/>', f"<a:r><a:t>{title}</a:t></a:r>"), ("", runs))
    )
    slides = '<p:sldIdLst><p:sldId id="256" r:id="r0"/></p:sldIdLst>'
    parts = {
        "ppt/presentation.xml": f"<p:presentation {names}>{slides}</p:presentation>",
        "ppt/_rels/presentation.xml.rels": _relations(("slide", "slides/slide1.xml")),
        "ppt/slides/slide1.xml": f"<p:sld {names}><p:cSld><p:spTree>{shapes}</p:spTree></p:cSld></p:sld>",
    }
    return _package("ppt/presentation.xml", "presentationml.presentation", parts, "PowerPoint Presentation")


def xlsx(rows):
    """Each cell is text, None, or a number with its format."""
    names = f'xmlns="{_OFFICE}/spreadsheetml/2006/main" xmlns:r="{_RELATION}"'
    codes, sheet = [], ""
    for number, cells in enumerate(rows, 1):
        sheet += f'<row r="{number}">'
        for column, cell in zip("ABCDEF", cells, strict=False):
            if isinstance(cell, str):
                sheet += f'<c r="{column}{number}" t="inlineStr"><is><t>{cell}</t></is></c>'
            elif cell:
                codes.append(cell[1])
                sheet += f'<c r="{column}{number}" s="{len(codes)}"><v>{cell[0]}</v></c>'
        sheet += "</row>"
    formats = "".join(f"<numFmt numFmtId='{164 + n}' formatCode='{code}'/>" for n, code in enumerate(codes))
    styles = "".join(f'<xf numFmtId="{n}"/>' for n in (0, *range(164, 164 + len(codes))))
    sheets = '<sheets><sheet name="Sales" sheetId="1" r:id="r0"/></sheets>'
    styles = f"<numFmts>{formats}</numFmts><cellXfs>{styles}</cellXfs>"
    parts = {
        "xl/workbook.xml": f"<workbook {names}>{sheets}</workbook>",
        "xl/_rels/workbook.xml.rels": _relations(("worksheet", "sheet1.xml"), ("styles", "styles.xml")),
        "xl/sheet1.xml": f"<worksheet {names}><sheetData>{sheet}</sheetData></worksheet>",
        "xl/styles.xml": f"<styleSheet {names}>{styles}</styleSheet>",
    }
    return _package("xl/workbook.xml", "spreadsheetml.sheet", parts)
