"""Networks, and the potential around them. Submodules other than `settings` import torch."""
