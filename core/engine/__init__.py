"""A network, its key/value cache and a team of threads, behind `rewind` and `feed`."""
