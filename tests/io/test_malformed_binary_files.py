"""Sparse arrays with invalid indices, and small workbooks that expand to gigabytes."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from mfbench import InputError
from mfbench.io.tables.workbook_extent import check_workbook_extent

ODS_CONTENT = (
    '<d xmlns:t="urn:oasis:names:tc:opendocument:xmlns:table:1.0"><t:table t:name="data">'
    '<t:table-row t:number-rows-repeated="1000000">'
    '<t:table-cell t:number-columns-repeated="100" t:value-type="float"/>'
    "</t:table-row></t:table></d>"
)


@pytest.mark.parametrize(
    "arrays",
    [
        {"format": "csr", "indptr": [0, 10**9, 1, 3]},
        {"format": "csr", "indptr": [0, 10**9, 0, 0]},
        {"format": "csc", "indices": [0, 1, 10**9]},
        {"format": "csr", "indices": [0, -7, 2]},
        {"format": "bsr", "data": np.ones((1, 2, 2)), "indptr": [0, 1], "indices": [0]},
    ],
)
@pytest.mark.parametrize("command", [["inspect"], ["complete", "--output", "o.npy"]])
def test_command_rejects_sparse_file_with_invalid_indices(run_cli, arrays, command):
    valid_arrays = {"shape": [3, 3], "data": np.ones(3), "indptr": range(4), "indices": range(3)}
    np.savez("m.npz", **valid_arrays | arrays)
    result = run_cli(*command, "m.npz")
    assert result.exit_code == 2
    assert "corrupt" in result.stderr


def test_inspect_names_stray_cell_of_workbook(run_cli):
    workbook = openpyxl.Workbook()
    for row in ("user", "item", "rating"), (1, 2, 3), (2, 3, 4):
        workbook.active.append(row)
    workbook.active["CQ1048576"].number_format = "0.0"
    workbook.save("formatted.xlsx")
    assert run_cli("inspect", "formatted.xlsx").exit_code == 0
    workbook.active["CQ1048576"] = "x"
    workbook.save("stray.xlsx")
    result = run_cli("inspect", "stray.xlsx")
    assert result.exit_code == 2
    assert "CQ1048576" in result.stderr


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"content.xml": ODS_CONTENT}, "data: its cells, up to CV1000000, expand"),
        (
            {"xl/worksheets/sheet1.bin": struct.pack("<BBIBBI", 0, 4, 999_999, 5, 4, 99)},
            "extends to cell CV1000000",
        ),
        (
            {
                "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 30_000}</t></si></sst>",
                "xl/worksheets/sheet1.xml": "<w>%s</w>"
                % ('<row><c t="s"><v>0</v></c></row>' * 9000),
            },
            "up to A9000, expand",
        ),
    ],
    ids=["ods", "xlsb", "shared-string"],
)
def test_check_workbook_extent_rejects_disproportionate_expansion(members, message):
    with zipfile.ZipFile("book", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with Path("book").open("rb") as stream, pytest.raises(InputError, match=message):
        check_workbook_extent("book", stream)
