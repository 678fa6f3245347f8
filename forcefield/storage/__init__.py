"""Files on disk: thin layers over libraries, and the versions of what we store."""
