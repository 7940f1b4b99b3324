"""The initial weights of an MCAN."""

import torch
from torch import Tensor

from sr_plugins.engine.graph import Activation
from sr_plugins.engine.pytorch import Interpreter
from sr_plugins.errors import InputError
from sr_plugins.models.mcan.graph import DEPTH
from sr_plugins.models.mcan.module import MCAN

# The trunk learns best on features with this much more contrast than the image has.
GAINS = {"entry.weight": 4.0, "exit.weight": 1 / 4}


@torch.no_grad()
def initialize_near_identity(network: MCAN) -> None:
    """Redraw the weights so that the trunk starts by passing its input on."""
    width = network.architecture.trunk
    for name, layer in network.named_children():
        weight = network.get_parameter(f"{name}.weight")
        weight.normal_(std=GAINS.get(f"{name}.weight", 1) * weight[0].numel() ** -0.5)
        if hasattr(layer, "bias"):
            network.get_parameter(f"{name}.bias").fill_(
                float(network.architecture.fast_sigmoid and name.endswith("excite"))
            )
        if "_fuse" in name or name.endswith(("_conv2", "exit")) or name == "shrink":
            weight.mul_(0.2)
        if "_fuse" in name:  # the number of a fuse is the index of its newest source
            newest = weight.view(width, -1, width)[:, int(name[-1])]
            newest += torch.eye(width, device=weight.device)


@torch.no_grad()
def widen_network(network: MCAN, trained: MCAN) -> None:
    """Make a new network compute what a narrower, trained one does."""
    new, old = network.architecture, trained.architecture
    is_narrower = (
        min(new.entry - old.entry, new.trunk - old.trunk, new.upsampler - old.upsampler) < 0
    )
    is_rewired = (new.groups, new.mim, new.eff) != (old.groups, old.mim, old.eff)
    if is_narrower or is_rewired or old.fast_sigmoid > new.fast_sigmoid:
        raise InputError(
            "A network can only start from one with the same wiring and groups that is no wider. "
            "Start from another model, or from nothing."
        )
    for name, layer in trained.named_children():
        # These layers see several maps side by side, and each of those grows at its own end.
        is_concatenation = "_fuse" in name or name == "fusion" or (name == "shrink" and old.eff)
        sources = layer.get_parameter("weight").shape[1] // old.trunk if is_concatenation else 1
        results = DEPTH if name == "fusion" else 1
        weight, trained_weight = (
            _split_into_blocks(net.get_parameter(f"{name}.weight"), results, sources)
            for net in (network, trained)
        )
        outputs, inputs = trained_weight.shape[1], trained_weight.shape[3]
        weight[:, :outputs] = 0
        weight[:, :outputs, :, :inputs] = trained_weight
        if hasattr(layer, "bias"):
            bias = network.get_parameter(f"{name}.bias")
            bias[:outputs] = trained.get_parameter(f"{name}.bias")


@torch.no_grad()
def match_gates(network: MCAN, trained: MCAN, images: Tensor) -> None:
    """After `widen_network`, match the fast sigmoids to the sigmoids in level and slope."""
    graph, vectors = trained.architecture.get_graph(2), dict[int, Tensor]()
    Interpreter(graph).run(images, dict(trained.named_parameters()), vectors)
    for index, gate in vectors.items():
        node = graph.nodes[index]
        if not (isinstance(node, Activation) and node.kind == "sigmoid"):
            continue
        name, mean_gate = node.name, gate.mean((0, 2, 3)).clamp(1e-3, 1 - 1e-3)
        conv_weight, conv_bias, weight, bias = (
            network.get_parameter(f"{name}_{layer}.{part}")[: len(mean_gate)]
            for layer in ("conv2", "excite")
            for part in ("weight", "bias")
        )
        # The fast sigmoid is 1/2 at 1, with a slope of 1/4; the convolution makes up the level.
        conv_weight *= 2 * mean_gate.view(-1, 1, 1, 1)
        conv_bias *= 2 * mean_gate
        slope = 1 - mean_gate  # half of the exact match, since the fast sigmoid turns negative
        weight *= slope.view(-1, 1, 1, 1)
        bias.copy_(1 + slope * (bias - mean_gate.logit()))


def _split_into_blocks(weight: Tensor, results: int, sources: int) -> Tensor:
    outputs, inputs, *_ = weight.shape
    return weight.view(results, outputs // results, sources, inputs // sources, -1)
