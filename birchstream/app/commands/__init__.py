"""The commands. Each imports Arrow and the engine only when it runs, so that `--help` starts at once."""
