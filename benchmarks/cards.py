"""The tables of docs/model-cards.md, in Markdown. mcan-paper.tsv holds the paper's table 1.

python benchmarks/cards.py DATA mcan-t mcan-robust
"""

import argparse
import csv
from itertools import product
from pathlib import Path
from statistics import fmean

import sr_plugins
from sr_plugins.models.mcan import Mcan

_SETS = "set5", "set14", "b100"


def print_table(data: Path, model: str) -> None:
    lines = Path(__file__).with_name("mcan-paper.tsv").read_text().splitlines()
    paper = {
        (row["ensemble"], int(row["scale"])): row
        for row in csv.DictReader(lines, delimiter="\t")
        if row["model"] == model
    }
    print(f"## {model}\n\n| Scale | Ensemble | Set5 | Set14 | B100 |\n|---|---|---|---|---|")
    upscaler, headline = sr_plugins.get(model), []
    for ensemble, scale in product(("no", "yes"), Mcan.scales):
        cells = []
        for name in _SETS:
            directory = data / "benchmarks" / name
            mean = sr_plugins.evaluate(upscaler, directory, scale, ensemble=ensemble == "yes").mean
            theirs = f" ({paper[ensemble, scale][name]})" if paper else ""
            cells.append(f"{mean.psnr:.2f} / {mean.ssim:.4f}{theirs}")
            if ensemble == "no" and name != "b100":
                headline.append(mean.psnr)
        print(f"| ×{scale}", ensemble, *cells, sep=" | ", end=" |\n", flush=True)
    print(f"\nMean of Set5 and Set14, without the ensemble: {fmean(headline):.3f} dB\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    options = parser.parse_args()
    for model in options.models:
        print_table(options.data, model)


if __name__ == "__main__":
    main()
