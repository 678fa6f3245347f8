"""What surrounds the steps of a run: its processes, its devices and its files."""
