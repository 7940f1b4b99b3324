import pytest

from sr_plugins.models.imported import isolation


@pytest.fixture(autouse=True)
def profile_in_process(request, monkeypatch):
    """Save the second that a child process takes to start, except in test_isolation.py."""

    def call_directly(function, memory_limit, timeout):
        if isinstance(result := isolation.call_capturing_errors(function), Exception):
            raise result
        return result

    if request.path.name != "test_isolation.py":
        monkeypatch.setattr(isolation, "call_isolated", call_directly)
