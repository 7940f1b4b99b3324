import sys
import threading

import pytest

import sr_plugins
from sr_plugins.registry import catalogue


class GatedModel(sr_plugins.Model):
    """Repeats pixels, records the thread of each call, and blocks until `gate` is set."""

    scales, channels, reach, thread_safe = (2, 3), (1, 3), 0, True

    def __init__(self):
        self.calls, self.gate = [], threading.Event()
        self.gate.set()

    def upscale(self, plane, scale):
        self.calls.append(threading.current_thread())
        assert self.gate.wait(300)
        return plane.repeat(scale, 1).repeat(scale, 2)


@pytest.fixture(autouse=True)
def model(monkeypatch):
    monkeypatch.setattr(catalogue, "_registered", [])
    gated_model = GatedModel()
    sr_plugins.register(sr_plugins.UpscalerInfo("blocks", "Blocks.", (2, 3), lambda: gated_model))
    yield gated_model
    gated_model.gate.set()


@pytest.fixture(autouse=True)
def _fail_on_uncaught_errors(monkeypatch):
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    yield
    if errors:
        raise errors[0]


@pytest.fixture(scope="session")
def create_viewer(tmp_path_factory):
    import napari.settings

    # Its first call sets the path, which isolates the user's settings.
    napari.settings.get_settings(tmp_path_factory.mktemp("napari") / "settings.yaml")
    return lambda show=False: napari.Viewer(show=show)


@pytest.fixture(scope="session")
def shared_viewer(create_viewer):
    viewer = create_viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(shared_viewer):
    from napari_widgets.helpers import list_job_threads, wait_until  # imports Qt

    yield shared_viewer
    shared_viewer.layers.clear()  # first, so that every open widget must handle it
    shared_viewer.window.remove_dock_widget("all")
    shared_viewer.dims.ndisplay = 2
    wait_until(lambda: not list_job_threads())
