"""What every other layer shares: errors, labels, provenance, threads and files."""
