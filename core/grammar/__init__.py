"""GBNF grammars and JSON Schemas, as masks over a vocabulary."""
