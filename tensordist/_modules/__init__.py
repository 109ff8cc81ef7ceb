"""`nn.Module`s that hold or produce distributions."""
