"""Everything below the front ends. It never prints, and imports neither textual nor rich."""
