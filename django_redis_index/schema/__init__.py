"""What is mirrored and in which form: declarations, codecs, fingerprints. No I/O. Private."""
