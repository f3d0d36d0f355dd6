"""transformers models. `provider` and `classifier` import torch only when one of their classes is built."""
