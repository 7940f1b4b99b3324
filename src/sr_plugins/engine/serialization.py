"""A graph with constant weights, as JSON records and named arrays."""

from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine import graph as nodes
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.weights import Arrays

type Records = list[dict[str, Any]]


def serialize_graph(graph: Graph) -> tuple[Records, dict[str, NDArray[Any]]]:
    """Return a record for each node in order. Its "inputs" hold indices of earlier records."""
    indices = {node: index for index, node in enumerate(graph.nodes)}
    records, arrays = [], {}
    for node, index in indices.items():
        record: dict[str, Any] = {"type": type(node).__name__, "inputs": {}, "options": {}}
        for field in fields(node):
            match getattr(node, field.name):
                case nodes.Node() as source:
                    record["inputs"][field.name] = indices[source]
                case tuple() as sources:
                    record["inputs"][field.name] = [indices[source] for source in sources]
                case np.ndarray() as array:
                    arrays[f"{index}.{field.name}"] = array
                case value:
                    record["options"][field.name] = value
        records.append(record)
    return records, arrays


def deserialize_graph(records: Records, arrays: Arrays) -> Graph:
    built: list[nodes.Node] = []
    for index, record in enumerate(records):
        node_type, arguments = getattr(nodes, record["type"]), dict(record["options"])
        for name, value in record["inputs"].items():
            is_single = isinstance(value, int)
            arguments[name] = built[value] if is_single else tuple(built[n] for n in value)
        for field in fields(node_type):
            if field.name not in arguments:
                arguments[field.name] = arrays[f"{index}.{field.name}"]
        built.append(node_type(**arguments))
    return Graph(built[-1])
