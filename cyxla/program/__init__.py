"""From a JAX function to StableHLO, and what can be read from that."""
