"""Forests with linear leaves (Grabner et al., 2017), and the image pipeline around them."""

from typing import Any


def __getattr__(name: str) -> Any:
    # Deferred, so that upscaling does not import scikit-learn.
    if name != "LinearForestRegressor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sr_plugins.models.forest.estimator import LinearForestRegressor

    return LinearForestRegressor
