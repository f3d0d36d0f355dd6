"""Tools that a model may call, and the checks of its calls. No tool is ever run."""
