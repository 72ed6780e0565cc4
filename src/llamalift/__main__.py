"""`python -m llamalift`."""

from llamalift.cli.main import main

main()
