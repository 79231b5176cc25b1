"""The 1994 system: global statistics of Canny edges into a small network."""
