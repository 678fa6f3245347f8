"""What reaches beyond a network's cutoff: electrostatics and dispersion."""
