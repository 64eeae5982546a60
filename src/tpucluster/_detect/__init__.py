"""From arguments, variables and metadata to a Cluster."""
