"""Train built-in forests at ×2, ×3 and ×4. docs/forests.md has the commands that made ours."""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sr_plugins.core.model_file import SUFFIX
from sr_plugins.errors import SRError
from sr_plugins.models.forest import storage
from sr_plugins.registry.saving import validate_output_path
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.samples import corpus
from sr_plugins.training.arguments import make_range_parser
from sr_plugins.training.forest import photographs
from sr_plugins.training.forest.fitting import fit_stages
from sr_plugins.training.forest.recipes import RECIPES


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m sr_plugins.training.forest", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", choices=RECIPES)
    add("--images", nargs="+", type=Path, required=True, help="8-bit photographs, or directories")
    add("--pyramid", nargs="+", type=Path, default=[], help="more, each used at six sizes")
    add("--output", type=Path, required=True, help="the directory for the model files")
    add("--overwrite", action="store_true", help="replace existing model files")
    add(
        "--patches",
        type=make_range_parser(int, 1),
        default=3_000_000,
        help="for each stage (default: %(default)s)",
    )
    add("--seed", type=make_range_parser(int, 0), default=0)
    options = parser.parse_args(arguments)

    paths = {
        name: validate_output_path(options.output / (name + SUFFIX), overwrite=options.overwrite)
        for name in options.models
    }
    options.output.mkdir(parents=True, exist_ok=True)
    images = corpus.read_photographs(options.images)
    images += photographs.build_pyramid(corpus.read_photographs(options.pyramid))
    data = ", ".join(path.name for path in options.images + options.pyramid)
    for name, path in paths.items():
        recipe, stages, records = replace(RECIPES[name], patches=options.patches), {}, []
        for scale in (2, 3, 4):
            start_time, rng = time.process_time(), np.random.default_rng([options.seed, scale])
            stages[scale], run = fit_stages(
                photographs.make_pairs(images, scale), scale, recipe, rng, TimeBudget()
            )
            seconds = round(time.process_time() - start_time, 1)
            records.append(run | {"data": data, "seed": options.seed, "cpu_seconds": seconds})
            print(f"{name} x{scale}: {seconds} CPU seconds", flush=True)
        summary = f"{name} trained on {data}."
        storage.pack(stages, records, summary).write(path)


if __name__ == "__main__":
    try:
        main()
    except (SRError, OSError) as error:
        raise SystemExit(str(error)) from None
