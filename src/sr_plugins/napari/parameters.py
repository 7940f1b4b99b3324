"""The controls of the parameters that a plugin declares."""

from contextlib import suppress
from html import escape
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, FloatSpinBox, LineEdit, SpinBox

from sr_plugins import registry
from sr_plugins.errors import SRError
from sr_plugins.napari.controls import create_form

_MAX_NUMBER = 2**31 - 1  # of Qt's spin boxes
_DECIMAL_COUNT = 6


class ParameterControls(Container):
    """One control for each parameter of a model. It is hidden if the model has none."""

    def __init__(self) -> None:
        super().__init__(labels=False, visible=False)
        self.margins = 0, 0, 0, 0
        self.controls: dict[str, Any] = {}
        self._model: str | None = None

    @property
    def value(self) -> dict[str, Any]:
        """The keywords of `sr_plugins.get`."""
        return {name: control.value for name, control in self.controls.items()}

    @value.setter
    def value(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self.controls[name].value = value

    def select_model(self, name: str) -> None:
        """Show the parameters of a model at their defaults, unless they are shown already."""
        if name == self._model:
            return
        parameters: tuple[registry.Parameter, ...] = ()
        with suppress(SRError):  # reported when the model is used
            parameters = registry.get_info(name).parameters
        self._model, self.controls = name, {one.name: _create_control(one) for one in parameters}
        self.clear()
        if self.controls:
            self.append(create_form(*self.controls.values()))
        if not self.controls or self.native.parent():  # without a parent, it would be a window
            self.visible = bool(self.controls)


def _create_control(parameter: registry.Parameter) -> Any:
    default, label = parameter.default, parameter.name.replace("_", " ").capitalize()
    options = {"label": label, "tooltip": f"<p>{escape(parameter.summary)}</p>"}
    if parameter.choices:
        return ComboBox(choices=[(str(c), c) for c in parameter.choices], value=default, **options)
    if isinstance(default, bool | str):
        return (CheckBox if isinstance(default, bool) else LineEdit)(value=default, **options)
    control = (SpinBox if isinstance(default, int) else FloatSpinBox)(**options)
    if isinstance(default, float):
        control.native.setDecimals(_DECIMAL_COUNT)
    control.min = type(default)(max(parameter.minimum, -_MAX_NUMBER))
    control.max = type(default)(min(parameter.maximum, _MAX_NUMBER))
    control.value = default
    return control
