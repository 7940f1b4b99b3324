"""The controls and layouts that the widgets share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import (
    CheckBox,
    ComboBox,
    Container,
    FileEdit,
    FloatSlider,
    Label,
    PushButton,
    Table,
)
from psygnal import SignalInstance
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QComboBox,
    QFormLayout,
    QSizePolicy,
    QStyledItemDelegate,
    QTableWidgetItem,
)

from sr_plugins import registry

models_changed = SignalInstance(())  # emitted when a model is installed

_ERROR_STYLE = "border-left: 3px solid #e8833a; padding-left: 6px;"
_MAX_SCALE = 16


class MessageLabel(Label):
    """Wrapped text that is never parsed as HTML, and is hidden while it is empty."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.native.setTextFormat(Qt.TextFormat.PlainText)
        self.native.setWordWrap(True)
        self.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.native.setSizePolicy(policy)
        self.set_text(text)

    def set_text(self, text: str, *, is_error: bool = False) -> None:
        self.value, self.is_error = text, is_error
        if (style := _ERROR_STYLE * is_error) != self.native.styleSheet():
            self.native.setStyleSheet(style)
        if not text or self.native.parent():  # a visible widget without a parent opens a window
            self.visible = bool(text)


class DynamicComboBox(ComboBox):
    """A combo box that keeps its value when that is renamed, and does not widen for long names."""

    value: Any

    def __init__(self, get_choices: Callable[[], list[tuple[str, Any]]], **options: Any) -> None:
        super().__init__(choices=lambda _: get_choices(), **options)
        policy = QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        self.native.setSizeAdjustPolicy(policy)
        self.native.setMinimumContentsLength(16)

    def reset_choices(self, *_: Any) -> None:
        previous = self.value
        with self.changed.blocked():
            super().reset_choices()
            if previous in self.choices:
                self.value = previous
        if self.value != previous:
            self.changed.emit(self.value)


class TextTable(Table):
    """A compact read-only table, which is hidden while it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self.read_only, table = True, self.native
        table.setItemDelegate(QStyledItemDelegate(table))  # magicgui's pads numbers with zeros
        table.setWordWrap(False)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(table.fontMetrics().height() + 6)
        table.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self.hide()

    def append_rows(self, headings: Sequence[str], *rows: Sequence[str]) -> None:
        table = self.native
        table.setColumnCount(len(headings))
        table.setHorizontalHeaderLabels(headings)
        for row in rows:
            table.insertRow(row_index := table.rowCount())
            for column_index, text in enumerate(row):
                table.setItem(row_index, column_index, QTableWidgetItem(text))
        table.resizeColumnsToContents()
        self.show()

    def clear_rows(self) -> None:
        self.native.setRowCount(0)
        self.hide()


def get_path(control: FileEdit) -> Path | None:
    """Return None for an empty control, whose own value is the working directory."""
    text = control.line_edit.value.strip()
    return Path(text).expanduser().absolute() if text else None


def list_model_choices() -> list[tuple[str, str]]:
    return [(info.name, info.name) for info in registry.list_upscalers()]


def describe_model(name: str, scale: int) -> str:
    """Return a model's summary, and the reason for each model that is missing from the list."""
    lines = []
    for info in registry.list_upscalers():
        if info.name == name:
            native_scales = ", ".join(f"×{native_scale}" for native_scale in info.scales)
            consequence = "takes more passes or resampling" if scale > 1 else "needs a denoiser"
            caveat = f" It was made for {native_scales}; ×{scale} {consequence}."
            lines.append(info.summary + caveat * (scale not in info.scales))
    return "\n".join([*lines, *registry.problems()])


def create_model_box() -> DynamicComboBox:
    return DynamicComboBox(list_model_choices, value=registry.DEFAULT, label="Model")


def create_scale_box() -> ComboBox:
    choices = [("×1 (denoise)", 1), *((f"×{scale}", scale) for scale in range(2, _MAX_SCALE + 1))]
    return ComboBox(choices=choices, value=2, label="Scale")


def create_depth_scale_box() -> ComboBox:
    factors = ((f"×{scale}", scale) for scale in range(2, _MAX_SCALE + 1))
    tooltip = "Adds planes. Isotropic makes them as far apart as the result's pixels"
    choices = [("Unchanged", 1), ("Isotropic", "isotropic"), *factors]
    return ComboBox(choices=choices, label="Z scale", tooltip=tooltip)


def create_context_box() -> ComboBox:
    choices = [("None", ""), ("Adjacent Z planes", "Z"), ("Adjacent time points", "T")]
    tooltip = "Removes more noise wherever the adjacent planes agree"
    return ComboBox(choices=choices, label="Context", tooltip=tooltip)


def create_labels_box() -> CheckBox:
    tooltip = "An image that looks like labels is enlarged by nearest, which creates no new value"
    return CheckBox(value=True, text="Detect masks and labels", tooltip=tooltip)


def create_strength_slider() -> FloatSlider:
    tooltip = "0 is bicubic, and 1 the model"
    return FloatSlider(value=1, min=0, max=1, step=0.05, label="Strength", tooltip=tooltip)


def create_device_box() -> ComboBox:
    tooltip = "All but cpu need PyTorch"
    return ComboBox(choices=["cpu", "cuda", "mps"], label="Device", tooltip=tooltip)


def create_rgb_box() -> ComboBox:
    choices = [("Automatic", "auto"), ("Independent", False), ("RGB color", True)]
    tooltip = "Whether the channels of an RGB layer are upscaled together"
    return ComboBox(choices=choices, label="Channels", tooltip=tooltip)


def create_group(*widgets: Any, layout: str = "vertical") -> Container:
    """Return a container without labels or margins."""
    container = Container(widgets=widgets, layout=layout, labels=False)
    container.margins = 0, 0, 0, 0
    return container


def create_form(*widgets: Any) -> Container:
    """Return labeled rows. magicgui's labels get truncated, since napari changes the font later."""
    container, rows = create_group(*widgets), QFormLayout()
    rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    container.native.layout().addLayout(rows)
    for widget in widgets:
        label = (
            []
            if isinstance(widget, MessageLabel | CheckBox | PushButton) or not widget.label
            else [widget.label]
        )
        rows.addRow(*label, widget.native)
    return container
