"""The one catalogue of the wordings of torch, NCCL and launchers, and the scanner that finds them."""
