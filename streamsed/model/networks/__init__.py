"""The networks, in PyTorch. Only `architecture` can be imported without it."""
