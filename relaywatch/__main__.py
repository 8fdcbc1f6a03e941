"""Runs the command line, for `python -m relaywatch`."""

from relaywatch.cli import main

main()
