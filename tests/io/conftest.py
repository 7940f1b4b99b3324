import pytest

from sr_plugins.io import limits


@pytest.fixture(params=["in memory", "streamed"])
def either_mode(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(limits, "LARGE_INPUT", 0)
        monkeypatch.setattr(limits, "LARGE_RESULT", 0)
