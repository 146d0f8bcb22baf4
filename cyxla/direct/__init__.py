"""The direct engine's plans, their linker, and the generators that make them."""
