"""`python -m karenina`."""

from karenina.cli.app import main

main()
