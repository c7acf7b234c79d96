"""The command line: parse, call, print. Each command is a module with `run(arguments)`."""
