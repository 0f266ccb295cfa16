"""Rules about ranks that raised, were killed or ran out of a resource."""
