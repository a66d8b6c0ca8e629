"""The `clfq` command: typer commands and their rendering, over `clfq.Client`."""
