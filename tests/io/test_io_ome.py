"""OME-XML and OME-Zarr metadata. Results are validated against the published schemas."""

import json
import re
from contextlib import suppress
from functools import cache, reduce
from importlib.metadata import files
from operator import getitem

import ngff_zarr
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from upscaling import (
    BICUBIC,
    JSON_VALUES,
    create_noise,
    get_error_line,
    read_picture,
    upscale_file,
    write_tiff,
)

import sr_plugins
from sr_plugins import io
from sr_plugins.files import pictures

ROOT = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {}>{}</OME>'
ANNOTATED = ROOT.format(
    "",
    '<Plate ID="Plate:0"><Well ID="Well:0" Row="1" Column="2" ExternalIdentifier="B3">'
    '<WellSample ID="WellSample:0" Index="0"><ImageRef ID="Image:7"/></WellSample></Well></Plate>'
    '<Instrument ID="Instrument:0"><Objective ID="Objective:0" LensNA="1.4"/></Instrument>'
    '<Image ID="Image:7" Name="B3"><InstrumentRef ID="Instrument:0"/>'
    '<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="9" SizeY="8" SizeZ="1" '
    'SizeC="1" SizeT="6" PhysicalSizeX="2" PhysicalSizeY="2"><Channel ID="Channel:0" Name="NADH"/>'
    '<TiffData/><Plane TheZ="0" TheC="0" TheT="0" PositionX="1.5" PositionXUnit="mm"/></Pixels>'
    '<ROIRef ID="ROI:0"/><AnnotationRef ID="Annotation:0"/><AnnotationRef ID="Annotation:1"/>'
    "</Image>"
    '<StructuredAnnotations><MapAnnotation ID="Annotation:0"><Value><M K="drug">é</M></Value>'
    '</MapAnnotation><XMLAnnotation ID="Annotation:1" '
    'Namespace="openmicroscopy.org/omero/dimension/modulo"><Value><Modulo><ModuloAlongT '
    'Type="lifetime" Unit="ps" Start="0" Step="50" End="100"/></Modulo></Value></XMLAnnotation>'
    '</StructuredAnnotations><ROI ID="ROI:0"><Union>'
    '<Point ID="Shape:0" X="1" Y="1"/></Union></ROI>',
)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "a.ome.tif"


@cache
def load_schema():
    """Load the XSD that ome-types ships, without its unused import from the network."""
    (file,) = (file for file in files("ome-types") if file.name == "ome-2016-06.xsd")
    schema = etree.parse(file.locate())
    etree.strip_elements(schema, "{*}import")
    return etree.XMLSchema(schema)


def parse_valid_xml(text):
    load_schema().assertValid(etree.fromstring(text.encode()))
    return tifffile.xml2dict(text)["OME"]


def open_valid_zarr(path):
    group = zarr.open(path, mode="r")
    ngff_zarr.validate(group.attrs.asdict(), version="0.5" if "ome" in group.attrs else "0.4")
    return group


def create_ome_zarr(group, data, transformation=None, **options):
    group.create_array("0", data=data, **options)
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    transformations = [transformation or {"type": "scale", "scale": [1, 1]}]
    multiscale = {
        "axes": axes,
        "datasets": [{"path": "0", "coordinateTransformations": transformations}],
    }
    group.attrs["ome"] = {"version": "0.5", "multiscales": [multiscale]}


def test_annotations_wells_and_the_lifetime_axis_are_kept(source, capsys):
    write_tiff(source, planes := create_noise((6, 8, 9)), description=ANNOTATED.encode())
    path = upscale_file(source)
    assert "Not kept in OME-TIFF: OME regions" in capsys.readouterr().err
    ome = parse_valid_xml(tifffile.tiffcomment(path))
    assert ome["Plate"]["Well"]["WellSample"]["ImageRef"]["ID"] == ome["Image"]["ID"]
    assert (ome["Image"]["Name"], ome["Instrument"]["Objective"]["LensNA"]) == ("B3", 1.4)
    assert '<M K="drug">é</M>' in tifffile.tiffcomment(path)
    assert ome["Image"]["Pixels"]["Plane"]["PositionX"] == 1.5
    assert "ROI" not in ome
    result = read_picture(path)
    assert (result.axes, result.steps["H"]) == ("THYX", io.Step(50, "picosecond"))
    np.testing.assert_array_equal(result.data, BICUBIC(planes.reshape(2, 3, 8, 9)))


def test_stage_position_and_lifetime_axis_round_trip_through_zarr(source):
    write_tiff(source, create_noise((6, 8, 9)), description=ANNOTATED.encode())
    open_valid_zarr(intermediate := upscale_file(source, "b.zarr"))
    assert read_picture(intermediate).steps["X"] == io.Step(1, "micrometer", 1499.5)
    parse_valid_xml(tifffile.tiffcomment(path := upscale_file(intermediate, "c.ome.tif")))
    result = read_picture(path)
    assert (result.axes, result.steps["H"].size, result.steps["X"].origin) == ("THYX", 50, 1499.25)


@pytest.mark.parametrize(("length_unit", "time_unit"), [("dm", "d"), ("pixel", "ps"), ("Å", "min")])
def test_every_valid_unit_is_kept(source, length_unit, time_unit):
    metadata = {"axes": "TYX", "TimeIncrement": 3, "TimeIncrementUnit": time_unit}
    metadata |= {"PhysicalSizeX": 4, "PhysicalSizeXUnit": length_unit}
    tifffile.imwrite(source, create_noise((2, 8, 9)), metadata=metadata)
    pixels = parse_valid_xml(tifffile.tiffcomment(upscale_file(source)))["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeXUnit"]) == (2, length_unit)
    assert (pixels["TimeIncrement"], pixels["TimeIncrementUnit"]) == (3, time_unit)
    open_valid_zarr(upscale_file(source, "b.zarr"))


@given(
    letters=st.lists(st.sampled_from("TZCSHEA"), unique=True, max_size=4), seed=st.integers(0, 99)
)
def test_any_axis_order_round_trips_through_valid_ome_tiff(tmp_path_factory, letters, seed):
    axes = "".join(np.random.default_rng(seed).permutation([*letters, "Y", "X"]))
    lengths = {"T": 2, "Z": 4, "C": 5, "S": 3, "H": 6, "E": 2, "A": 2, "Y": 7, "X": 8}
    picture = io.Picture(create_noise([lengths[letter] for letter in axes])).with_axes(axes)
    io.write(path := tmp_path_factory.mktemp("ome") / "a.ome.tif", [picture])
    parse_valid_xml(tifffile.tiffcomment(path))
    np.testing.assert_array_equal(read_picture(path).move_axes_last(axes).data, picture.data)


def build_set_xml(file_names):
    entries = "".join(
        f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{file_names[:t].count(name) * 2 + c}">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for t, name in enumerate(file_names)
        for c in range(2)
    )
    return ROOT.format(
        "",
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="9" '
        'SizeY="8" SizeZ="1" SizeC="2" SizeT="3" PhysicalSizeX="0.1" PhysicalSizeY="0.1">'
        f'<Channel ID="Channel:0" Name="DAPI"/><Channel ID="Channel:1" Name="GFP"/>{entries}'
        "</Pixels></Image>",
    )


def test_renamed_file_keeps_its_axes(source):
    write_tiff(source, create_noise((6, 8, 9)), description=build_set_xml(["old.ome.tif"] * 3))
    result = read_picture(upscale_file(source))
    assert (result.axes, result.data.shape) == ("TCYX", (3, 2, 16, 18))


def test_companion_file_gives_the_calibration_and_channels(source, capsys):
    reference = ROOT.format(
        'UUID="urn:uuid:1"', '<BinaryOnly MetadataFile="a.ome" UUID="urn:uuid:9"/>'
    )
    write_tiff(
        source,
        create_noise((2, 8, 9)),
        description=reference,
        resolution=(1e4, 1e4),
        resolutionunit=3,
    )
    assert "a.ome, which is missing" in get_error_line(capsys, source)
    source.with_name("a.ome").write_text(build_set_xml(["0", "1", "2"]))
    parse_valid_xml(tifffile.tiffcomment(path := upscale_file(source)))
    result = read_picture(path)
    assert (result.axes, result.steps["X"].size, result.channels[1].name) == ("CYX", 0.05, "GFP")
    source.with_name("a.ome").write_text(build_set_xml(["0", "1", "2"]).replace("GFP", "YFP"))
    assert "from another input" in get_error_line(capsys, source)


def test_truncated_xml_is_reported(source, capsys):
    tifffile.imwrite(source, create_noise((3, 2, 8, 9)), metadata={"axes": "TCYX"})
    source.write_bytes(source.read_bytes()[:-100])
    assert "damaged" in get_error_line(capsys, source)


def test_absurd_plane_count_is_rejected(source, capsys):
    write_tiff(
        source,
        create_noise((8, 9)),
        description=ANNOTATED.replace('T="6"', 'T="400000000"').encode(),
    )
    assert "400,000,000 planes" in get_error_line(capsys, source)


@given(data=st.data())
def test_mutated_xml_gives_the_stored_planes_or_an_error(tmp_path_factory, data):
    attribute = data.draw(st.sampled_from(list(re.finditer(r'="([^"]*)"', ANNOTATED))))
    value = data.draw(st.sampled_from(["", "0", "-1", "2", "1e99", "999999999999", "nan", "x"]))
    xml = ANNOTATED[: attribute.start(1)] + value + ANNOTATED[attribute.end(1) :]
    path, planes = tmp_path_factory.mktemp("ome") / "a.tif", create_noise((6, 8, 9))
    write_tiff(path, planes, description=xml.encode())
    try:
        picture = read_picture(path)
    except sr_plugins.SRError:
        return
    result = picture.data.reshape(-1, 8, 9)
    np.testing.assert_array_equal(result, planes[: len(result)])
    io.write(target := path.with_name("b.ome.tif"), [picture])
    parse_valid_xml(tifffile.tiffcomment(target))


def test_invalid_parts_of_the_xml_are_removed_and_named(source, capsys):
    xml = ANNOTATED.replace('"Instrument:0"', '"my scope"').replace('"1.4"', '"high"')
    xml = xml.replace('"NADH"/>', '"NADH" EmissionWavelength="0"/>').replace(
        "</Pixels>", "</Pixels><Note/>"
    )
    write_tiff(source, create_noise((6, 8, 9)), description=xml.encode())
    ome = parse_valid_xml(tifffile.tiffcomment(upscale_file(source)))
    assert "Objective/@LensNA, Channel/@EmissionWavelength, Note." in capsys.readouterr().err
    assert ome["Image"]["InstrumentRef"]["ID"] == ome["Instrument"]["ID"]
    assert ome["Plate"]["Well"]["ExternalIdentifier"] == "B3"


def list_json_paths(node, path=()):
    items = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    return [
        found
        for key, child in items
        for found in [(*path, key), *list_json_paths(child, (*path, key))]
    ]


def test_mutated_ngff_metadata_gives_a_valid_result_or_an_error(tmp_path):
    root, image = zarr.create_group(source := tmp_path / "a.zarr"), create_noise((8, 9))
    create_ome_zarr(root, image)
    root.attrs["ome"] |= {
        "omero": {
            "channels": [
                {
                    "label": "a",
                    "color": "FFFFFF",
                    "window": dict.fromkeys(("min", "max", "start", "end"), 1),
                }
            ]
        }
    }
    original = (source / "zarr.json").read_text()

    @given(st.sampled_from(list_json_paths(json.loads(original)["attributes"])), JSON_VALUES)
    def upscale_mutated(path, value):
        metadata = json.loads(original)
        reduce(getitem, path[:-1], metadata["attributes"])[path[-1]] = value
        (source / "zarr.json").write_text(json.dumps(metadata))
        with suppress(sr_plugins.SRError):
            result = pictures.upscale(BICUBIC, read_picture(source), {})
            io.write(target := tmp_path / "b.zarr", [result], overwrite=True)
            np.testing.assert_array_equal(open_valid_zarr(target)["0"][:], BICUBIC(image))

    upscale_mutated()


def test_one_unnamed_axis_is_not_written_as_z(tmp_path):
    np.save(tmp_path / "a.npy", create_noise((5, 8, 9)))
    (multiscale,) = open_valid_zarr(upscale_file(tmp_path / "a.npy", "b.zarr")).attrs["ome"][
        "multiscales"
    ]
    assert multiscale["axes"][0] == {"name": "q"}


def test_zarr_scale_by_path_attributes_and_sharding(tmp_path):
    root, image = zarr.create_group(tmp_path / "a.zarr"), create_noise((40, 50))
    root.create_array("scale", data=np.array([0.2, 0.4]))
    create_ome_zarr(root, image, {"type": "scale", "path": "scale"}, chunks=(8, 8), shards=(32, 32))
    root.attrs["operator"], root["0"].attrs["gain"] = "é", 3
    result = open_valid_zarr(path := upscale_file(tmp_path / "a.zarr"))
    assert (result.attrs["operator"], result["0"].attrs["gain"]) == ("é", 3)
    assert (result["0"].chunks, result["0"].shards) == ((8, 8), (80, 104))
    assert read_picture(path).steps["X"].size == 0.2
    np.testing.assert_array_equal(result["0"][:], BICUBIC(image))


def test_bioformats2raw_xml_is_updated(tmp_path):
    root = zarr.create_group(path := tmp_path / "a.zarr")
    root.attrs["ome"] = {"version": "0.5", "bioformats2raw.layout": 3}
    create_ome_zarr(root.create_group("0"), create_noise((8, 9)))
    root.create_group("OME")
    xml = ANNOTATED.replace('T="6"', 'T="1"').replace('<AnnotationRef ID="Annotation:1"/>', "")
    (path / "OME/METADATA.ome.xml").write_bytes(xml.encode())
    ome = parse_valid_xml((upscale_file(path) / "OME/METADATA.ome.xml").read_text("utf-8"))
    pixels = ome["Image"]["Pixels"]
    assert (pixels["SizeX"], pixels["PhysicalSizeX"], pixels["Channel"]["Name"]) == (
        18,
        0.5,
        "NADH",
    )
    assert ome["Plate"]["Well"]["ExternalIdentifier"] == "B3"


@pytest.mark.parametrize("node", ["labels", "labels/cells", "labels/cells/0"])
def test_label_image_is_recognized_by_its_location(tmp_path, capsys, node):
    root = zarr.create_group(path := tmp_path / "a.zarr")
    create_ome_zarr(root, create_noise((6, 6)))
    create_ome_zarr(root.create_group("labels/cells"), cells := create_noise((6, 6)))
    assert "label image" in get_error_line(capsys, path / node, tmp_path / "b.zarr")
    result = zarr.open(upscale_file(path))["labels/cells/0"][:]
    np.testing.assert_array_equal(result, cells.repeat(2, 0).repeat(2, 1))
