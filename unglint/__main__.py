"""`python -m unglint`."""

from unglint.cli import main

main()
