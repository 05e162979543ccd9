"""The command line: parse arguments, pick a front end, turn errors into exit codes."""
