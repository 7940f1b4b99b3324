"""The network graph, its passes and the back ends that read it."""
