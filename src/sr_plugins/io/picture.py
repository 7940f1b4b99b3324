"""One image of a file with its metadata, in terms that every format shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal

from sr_plugins.core.axes import Axes, AxisOptions, Step, resolve_axes
from sr_plugins.core.record import Record
from sr_plugins.errors import InputError
from sr_plugins.io import units
from sr_plugins.io.arrays import as_computable
from sr_plugins.io.features import Feature

# Stack axes beyond Z and T, by their names in OME's modulo annotations.
NAMED_STACK_AXES = {"A": "angle", "P": "phase", "R": "tile", "H": "lifetime", "E": "lambda"}


@dataclass(frozen=True)
class Channel:
    name: str = ""
    colour: str = ""  # for display, as hexadecimal RRGGBB
    contrast_limits: tuple[float, float] | None = None  # displayed as black and as `colour`


@dataclass(frozen=True)
class ValueScale:
    """The physical value of a stored one: `stored * slope + intercept`, in `unit`."""

    slope: float = 1.0
    intercept: float = 0.0
    unit: str = ""


@dataclass(frozen=True)
class Storage:
    """How the input was stored. Writers follow it where they can."""

    compressed: bool = True
    lossy: bool = False  # a lossy WebP, whose result is lossy too
    quantized: bool = False  # by another lossy codec, which no label image is stored with
    pyramidal: bool = False
    packed: bool = False  # samples of exactly `bits` bits, whose maximum is white
    nominal_resolution: bool = False  # the X and Y steps are a print size, not a measurement
    rgb_inferred: bool = False  # only the shape suggests that S is color
    relabeled: bool = False  # the axes were renamed, so per-plane metadata no longer applies
    zarr: Any = None  # an `ome_zarr.reading.Layout`
    palette: Any = None  # the (3, 256) 16-bit colors of `Picture.indices`


@dataclass(frozen=True)
class Picture:
    """One image of a file.

    Attributes
    ----------
    data : array
        An ndarray; or, for a large file, an array that is read when it is sliced.
    axes : str
        A letter for each axis, as in `Axes`. Empty if the file does not name them.
    colour : "rgb", "cmyk" or ""
        The meaning of the first samples.
    alpha : bool
        Whether the sample at `alpha_index` is opacity.
    steps : dict
        The `Step` of each calibrated axis, by its letter.
    bits : int or None
        The number of significant bits, if fewer than the dtype has.
    inverted : bool
        Whether zero is displayed as white.
    no_data : float or None
        The value that marks missing pixels.
    mask : array or None
        Of shape (y, x); zero where pixels are missing.
    indices : array or None
        Of shape (y, x): the stored values of an image whose `data` was looked up in a palette.
    value_scales : tuple of ValueScale
        None, one for all channels, or one for each.
    labels : tuple of Picture
        Label images that overlay this one.
    is_label : bool
        Whether the values are identifiers, which must not be interpolated.
    native : dict
        Metadata that only some formats hold, by its `Feature`. It describes the input; `zoom` is
        this picture's size relative to the input, by axis letter.
    omitted : tuple of str
        The names of the input's metadata that no result keeps.
    """

    data: Any
    axes: str = ""
    colour: Literal["rgb", "cmyk", ""] = ""
    alpha: bool = False
    steps: Mapping[str, Step] = field(default_factory=dict)
    name: str = ""
    channels: tuple[Channel, ...] = ()
    icc: bytes | None = None
    bits: int | None = None
    inverted: bool = False
    no_data: float | None = None
    labels: tuple[Picture, ...] = ()
    native: Mapping[Feature, Any] = field(default_factory=dict)
    zoom: Mapping[str, float] = field(default_factory=dict)
    record: Record | None = None
    alpha_index: int = -1
    mask: Any = None
    value_scales: tuple[ValueScale, ...] = ()
    is_label: bool = False
    omitted: tuple[str, ...] = ()
    storage: Storage = Storage()
    indices: Any = None

    @classmethod
    def from_geometry(cls, data: Any, geometry: Axes, **fields: Any) -> Picture:
        """Return a picture of `data` with the letters, steps and color of `geometry`."""
        alpha = geometry.colour and geometry.get_length("S") == 4
        colour: Literal["rgb", ""] = "rgb" if geometry.colour else ""
        return cls(data, geometry.letters, colour, alpha, geometry.steps, **fields)

    @property
    def geometry(self) -> Axes:
        """The axes with their lengths and calibration; inferred if the file names none."""
        if not self.axes:
            return self.with_axes().geometry
        is_rgb = self.colour == "rgb" and self.get_length("S") == 3 + self.alpha
        is_rgb = is_rgb and not self.storage.rgb_inferred
        return Axes(self.axes, tuple(self.data.shape), is_rgb, self.steps)

    @property
    def axis_options(self) -> AxisOptions:
        """The keywords that describe the axes to an upscaler."""
        return self.geometry.options if self.axes else {"rgb": False}

    @property
    def nbytes(self) -> int:
        return int(prod(self.data.shape) * self.data.dtype.itemsize)

    @property
    def plane_count(self) -> int:
        return int(prod(self.data.shape) // prod(map(self.get_length, "YXS")))

    @property
    def measured_steps(self) -> dict[str, Step]:
        """The steps without a nominal print resolution."""
        nominal = "YX" if self.storage.nominal_resolution else ""
        return {letter: step for letter, step in self.steps.items() if letter not in nominal}

    def get_length(self, letter: str) -> int:
        return int(self.data.shape[self.axes.index(letter)]) if letter in self.axes else 1

    def get_zoom(self, letter: str) -> float:
        return self.zoom.get(letter, 1.0)

    def add_native(self, feature: Feature, value: Any) -> Picture:
        return replace(self, native={**self.native, feature: value})

    def add_omitted(self, *names: str) -> Picture:
        return replace(self, omitted=(*self.omitted, *names))

    def update_storage(self, **fields: Any) -> Picture:
        return replace(self, storage=replace(self.storage, **fields))

    def with_axes(self, axes: str | None = None) -> Picture:
        """Return the picture with `axes` in place of the file's; by default, infer missing ones."""
        if not axes and self.axes:
            return self
        shape, letters = self.data.shape, (axes or _infer_letters(self.data)).upper()
        is_unique = all(letters.count(letter) == 1 for letter in letters.replace("Q", ""))
        is_known = {*"YX"} <= {*letters} <= {*"TZCYXSQ", *NAMED_STACK_AXES}
        if len(letters) != len(shape) or not is_unique or not is_known:
            raise InputError(
                f"The axes {letters!r} do not fit its shape {shape}. Give one of the letters "
                "T, Z, C, Y, X, S (color) or Q (other) for each axis, with Y and X among them."
            )
        if letters == self.axes and not self.storage.rgb_inferred and self.colour:
            return self
        renamed = dict(zip(self.axes, letters, strict=False))
        has_overlay = self.labels or self.mask is not None or Feature.GEOREFERENCING in self.native
        if has_overlay and (renamed.get("Y", "Y"), renamed.get("X", "X")) != ("Y", "X"):
            raise InputError(
                f"With axes {letters!r}, its labels, mask or georeferencing would no longer "
                "overlay it. Keep Y and X at their indices."
            )
        # A length is no time: a step follows its axis only to a letter of the same quantity.
        steps = {old: step for old, step in self.steps.items() if old not in renamed}
        for old, new in renamed.items():
            if old in self.steps and (old == new or {old, new} <= {*"ZYX"}):
                steps[new] = self.steps[old]
        label_letters = str.maketrans({old: new for old, new in renamed.items() if new != "S"})
        sample_count = shape[letters.index("S")] if "S" in letters else 1
        keeps_channels = {renamed.get("C"), renamed.get("S")} & {*"CS"} and sample_count == 1
        return replace(
            self,
            axes=letters,
            colour="rgb" if sample_count in (3, 4) else "",
            alpha=sample_count in (2, 4),
            alpha_index=-1,
            steps=steps,
            labels=tuple(one.with_axes(one.axes.translate(label_letters)) for one in self.labels),
            indices=None,
            channels=self.channels if keeps_channels else (),
        ).update_storage(
            rgb_inferred=not axes and "S" in letters, relabeled=self.axes not in ("", letters)
        )

    def recalibrate(self, sizes: Mapping[str, Step]) -> Picture:
        """Return the picture with these step sizes, by letter. Its labels still overlay it."""
        if Feature.GEOREFERENCING in self.native and sizes.keys() & {*"YX"}:
            raise InputError("Its georeferencing sets its pixel size. Omit --pixel-size.")
        steps = dict(self.steps)
        for letter, step in sizes.items():
            stated = steps.get(letter, step)
            origin = units.convert_value(stated.origin, stated.unit, step.unit)
            steps[letter] = replace(step, origin=origin or 0.0)
        labels = []
        for label in self.labels:
            label_steps = {
                letter: steps[letter].scale_by(label.get_length(letter) / self.get_length(letter))
                for letter in sizes.keys() & {*label.axes}
            }
            labels.append(replace(label, steps={**label.steps, **label_steps}))
        picture = replace(self, steps=steps, labels=tuple(labels))
        return picture.update_storage(nominal_resolution=False)

    def replace_data(self, data: Any) -> Picture:
        """Return the picture with `data`, of any size, covering the same extent."""
        factors = zip(self.axes, data.shape, self.data.shape, strict=True)
        zoom = {letter: self.get_zoom(letter) * new / old for letter, new, old in factors}
        steps = self.geometry.resize(data.shape).steps
        return replace(self, data=data, steps=steps, zoom=zoom, indices=None)

    def move_axes_last(self, order: str) -> Picture:
        """Transpose so that the letters of `order` are last, in that order."""
        return self.transpose(self.geometry.get_permutation(order))

    def transpose(self, permutation: list[int]) -> Picture:
        if permutation == sorted(permutation):
            return self
        letters = self.geometry.transpose(permutation).letters
        return replace(self, data=as_computable(self.data).transpose(permutation), axes=letters)

    def restrict_letters(self, supported: str) -> Picture | None:
        """Apply `Axes.restrict_letters`."""
        axes = self.geometry.restrict_letters(supported)
        return replace(self, axes=axes.letters, steps=axes.steps) if axes else None

    def convert_samples_to_channels(self) -> Picture:
        """Rename S to C, without color or alpha."""
        renamed = replace(self, axes=self.axes.replace("S", "C"), colour="", alpha=False)
        return renamed.update_storage(rgb_inferred=False)


def _infer_letters(data: Any) -> str:
    try:
        return resolve_axes(data.shape, data.dtype).letters
    except InputError:
        if len(data.shape) < 3 or 0 in data.shape:
            raise
        raise InputError(
            f"The file does not say whether the last axis of {data.shape} is channels or width. "
            f"Name the axes, as with --axes {'Q' * (len(data.shape) - 3)}YXC."
        ) from None
