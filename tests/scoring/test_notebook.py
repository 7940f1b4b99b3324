"""What a notebook displays."""

from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import sr_plugins


@pytest.mark.parametrize("kind", ["check", "evaluate"])
def test_a_report_is_a_table_whose_names_stay_text(photograph, kind):
    upscaler = sr_plugins.Upscaler(sr_plugins.get("mcan-t").model, "<b>&")
    image = photograph[:48, :48, 1]
    arguments = (image, upscaler) if kind == "check" else (upscaler, image)
    report = getattr(sr_plugins, kind)(*arguments)
    root = ElementTree.fromstring(f"<div>{report._repr_html_()}</div>")
    cells = [cell.text or "" for row in root.iter("tr") for cell in row]
    assert any(cell.startswith("<b>&") for cell in cells)
    assert f"{report.rows[0].gain:+.2f}" in cells


def test_a_comparison_is_a_picture(photograph):
    comparison = sr_plugins.Preview(sr_plugins.get("nearest"), photograph)(np.s_[:8, :10])
    picture = Image.open(BytesIO(comparison._repr_png_()))
    np.testing.assert_array_equal(picture, comparison.side_by_side())
