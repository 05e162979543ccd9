"""One reply as it is written: parsing its tokens, constraining the next one, and where it starts and stops."""
