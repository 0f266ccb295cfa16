"""Rules about hosts that can't talk to each other."""
