"""Pure functions of tensors. Only these pick a back end, a chunk size or a working dtype for a device."""
