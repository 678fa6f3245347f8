"""What positions, energies, forces and stress tell of each other's sign and size."""
