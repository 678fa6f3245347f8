"""Train molecular force fields, and predict with them."""
