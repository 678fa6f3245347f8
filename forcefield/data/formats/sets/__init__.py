"""The layouts in which the large public data sets come."""
