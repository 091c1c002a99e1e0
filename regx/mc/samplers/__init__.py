"""Random numbers: keys and bits, standard variates, and the public samplers."""
