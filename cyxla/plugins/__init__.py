"""PJRT plugins, and the handlers of custom calls."""
