"""DICOM files and series, written by pydicom."""

from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
from upscaling import BICUBIC, create_noise, get_error_line, read_picture, run_command


def write_dicom(path, plane, depth, slope=1, **attributes):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(plane, "MONOCHROME2", 12)
    dataset.SOPClassUID, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    dataset.PatientName, dataset.PixelSpacing = "Private^Name", [0.5, 0.25]
    dataset.ImagePositionPatient, dataset.ImageOrientationPatient = (
        [0, 0, depth],
        [1, 0, 0, 0, 1, 0],
    )
    dataset.RescaleSlope, dataset.RescaleIntercept = slope, -1024
    if encode := attributes.pop("encode", None):
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(plane))])
        dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = attributes.pop(
        "syntax", pydicom.uid.ExplicitVRLittleEndian
    )
    dataset.update(attributes)
    dataset.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize("slopes", [(1, 1, 1), (1, 2, 3)])
def test_dicom_directory_is_one_sorted_stack(tmp_path, either_mode, slopes):
    (directory := tmp_path / "series").mkdir()
    planes = create_noise((3, 8, 9)) // 64 + 500
    for index, name in enumerate(("c", "a", "b")):
        write_dicom(directory / name, planes[index], 2.5 * index, slopes[index])
    assert run_command(directory, "-o", tmp_path / "out") == 0
    result = read_picture(path := tmp_path / "out/series.ome.tif")
    assert [result.steps[letter].size for letter in result.axes] == [2.5, 0.25, 0.125]
    expected = BICUBIC(planes * np.reshape(slopes, (3, 1, 1)) - 1024.0)
    np.testing.assert_allclose(result.data, expected, atol=1)
    assert b"Private" not in path.read_bytes()


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            pydicom.uid.JPEGLosslessSV1,
            partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12),
        ),
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (pydicom.uid.DeflatedExplicitVRLittleEndian, None),
    ],
)
def test_compressed_dicom_is_decoded(tmp_path, either_mode, syntax, encode):
    write_dicom(
        tmp_path / "a.dcm", plane := create_noise((8, 9)) >> 4, 0, syntax=syntax, encode=encode
    )
    np.testing.assert_array_equal(read_picture(tmp_path / "a.dcm").data, plane)


@pytest.mark.parametrize("has_file_meta", [True, False])
def test_dicom_without_a_preamble_is_read(tmp_path, either_mode, has_file_meta):
    write_dicom(source := tmp_path / "a.dcm", plane := create_noise((8, 9)) >> 4, 0)
    dataset = pydicom.dcmread(source)
    dataset.preamble = None
    if not has_file_meta:
        del dataset.file_meta
    dataset.save_as(source, implicit_vr=not has_file_meta, little_endian=True)
    assert b"DICM" not in source.read_bytes()
    np.testing.assert_array_equal(read_picture(source).data, plane)


def test_big_endian_dicom_palette_keeps_its_values(tmp_path):
    indices, table = create_noise((8, 10), "uint8"), np.arange(256, dtype=">u2") * 200
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(indices, "PALETTE COLOR", 8)
    dataset.SOPClassUID = pydicom.uid.UltrasoundImageStorage
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRBigEndian
    for color in "Red", "Green", "Blue":
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{color}PaletteColorLookupTableData", "OW", table.astype(">u2").tobytes())
    dataset.save_as(source := tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_array_equal(read_picture(source).data[..., 1], table[indices])


def test_unsupported_dicom_compression_is_named(tmp_path, capsys):
    source, syntax = tmp_path / "a.dcm", pydicom.uid.RLELossless
    write_dicom(source, create_noise((8, 9)) >> 4, 0, syntax=syntax, encode=bytes, BitsAllocated=1)
    assert "RLE Lossless, is not supported" in get_error_line(capsys, source, "b.ome.tif")


def test_dicom_dose_grid_is_a_volume_and_slide_tiles_are_refused(tmp_path, capsys):
    planes, source = create_noise((3, 8, 9)) >> 4, tmp_path / "a.dcm"
    write_dicom(source, planes, 0, None, GridFrameOffsetVector=[0, 5, 10], DoseGridScaling=0.5)
    picture = read_picture(source)
    assert (picture.axes, picture.steps["Z"].size, picture.value_scales[0].slope) == ("ZYX", 5, 0.5)
    write_dicom(source, planes, 0, TotalPixelMatrixColumns=27)
    assert "tiles of a whole slide" in get_error_line(capsys, source, "b.ome.tif")
