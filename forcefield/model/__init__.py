"""The network and its physical priors. Submodules other than `settings` import torch."""
